//! A file of the user's, changed in memory first and saved the way it was found.

use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;

use super::document::Document;
use crate::agent::{MailServer, resolve};
use crate::home::write_privately;

/// Claude Code keeps its history beside its settings.
const SIZE_LIMIT: u64 = 64 << 20;
const BOM: &str = "\u{feff}";

#[derive(Serialize)]
pub struct Change {
    pub file: PathBuf,
    /// What it is to the user.
    pub what: String,
    /// The settings that it writes, as `key = value`.
    pub sets: Vec<String>,
    #[serde(skip)]
    before: Option<Vec<u8>>,
    #[serde(skip)]
    after: Option<Vec<u8>>,
}

impl Change {
    /// For a file that is all ours. Without text, it is removed.
    pub fn whole(file: PathBuf, what: String, text: Option<&str>) -> Result<Self> {
        Ok(Self { before: read(&file)?, after: text.map(Into::into), file, what, sets: Vec::new() })
    }

    /// `text_of` turns the file's bytes into text, or refuses them.
    pub fn settings(
        file: PathBuf,
        what: String,
        text_of: fn(&[u8]) -> Result<String>,
        edit: impl FnOnce(&mut Document) -> Result<()>,
    ) -> Result<Self> {
        let before = read(&file)?;
        let edited = || -> Result<_> {
            let saved = text_of(before.as_deref().unwrap_or_default())?;
            let text = plain(&saved);
            ensure!(!text.contains('\r'), "a line ends in CR alone; save it with LF or CRLF");
            let mut document = Document::parse(&file, text.clone())?;
            edit(&mut document)?;
            let after = match document.is_blank() && !file.is_symlink() {
                _ if document.text == text => before.clone(),
                true => None,
                false => Some(in_style_of(&saved, &document.text).into_bytes()),
            };
            Ok((after, document.written))
        };
        let (after, sets) = edited().with_context(|| format!("cannot edit {}", file.display()))?;
        Ok(Self { file, what, before, after, sets })
    }

    pub(super) fn found(&self) -> Option<&[u8]> {
        self.before.as_deref()
    }

    pub(super) fn intended(&self) -> Option<&[u8]> {
        self.after.as_deref()
    }

    pub fn is_needed(&self) -> bool {
        self.before != self.after
    }

    /// To be asked of every change before any is made.
    pub fn check(&self) -> Result<()> {
        ensure!(
            !self.file.metadata().is_ok_and(|file| file.permissions().readonly()),
            "{} is read-only; make it writable, and run this again",
            self.file.display()
        );
        Ok(())
    }

    pub fn apply(&self) -> Result<()> {
        let shown = self.file.display();
        ensure!(read(&self.file)? == self.before, "{shown} changed just now; run this again");
        let Some(bytes) = &self.after else {
            fs_err::remove_file(&self.file)?;
            // The skill's folder is ours too, unless someone has put more in it.
            let folder = self.file.parent().filter(|it| it.ends_with(MailServer::NAME));
            folder.inspect(|folder| _ = std::fs::remove_dir(folder));
            return Ok(());
        };
        // A link stays a link, as a dotfile manager expects.
        let real = resolve(&self.file).with_context(|| format!("{shown} is a loop of links"))?;
        fs_err::create_dir_all(real.parent().context("it has no folder")?)?;
        let old = real.metadata().ok();
        write_privately(&real, bytes)?;
        let Some(old) = old else { return Ok(()) };
        // Only root can give a file away, and only root needs to.
        #[cfg(unix)]
        {
            use std::os::unix::fs::{MetadataExt, chown};
            _ = chown(&real, Some(old.uid()), Some(old.gid()));
        }
        Ok(fs_err::set_permissions(&real, old.permissions())?)
    }
}

/// Agents read nothing else, so another encoding is a fault to be reported, not one to carry on.
pub fn utf8(bytes: &[u8]) -> Result<String> {
    match std::str::from_utf8(bytes) {
        Ok(text) if !text.contains('\0') => Ok(text.to_owned()),
        _ => bail!("it is not UTF-8; save it as UTF-8, which its own program needs too"),
    }
}

fn read(path: &Path) -> Result<Option<Vec<u8>>> {
    match fs_err::metadata(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        file => ensure!(
            file.is_ok_and(|file| file.is_file() && file.len() <= SIZE_LIMIT),
            "{} is not a readable file of at most 64 MiB",
            path.display()
        ),
    }
    let mut bytes = Vec::new();
    fs_err::File::open(path)?.read_to_end(&mut bytes)?;
    Ok(Some(bytes))
}

/// A file's text as editors want it: no byte order mark, and LF at the end of every line.
fn plain(saved: &str) -> String {
    let lines = saved.trim_start_matches(BOM).lines();
    lines.flat_map(|line| [line, "\n"]).collect()
}

/// Takes plain text back to the habits of the file as it was saved.
fn in_style_of(saved: &str, text: &str) -> String {
    let bom = if saved.starts_with(BOM) { BOM } else { "" };
    let mut old = saved[bom.len()..].split_inclusive('\n').peekable();
    let mut new = text.lines().peekable();
    // The lines before and after the change keep their own ends, in case those are mixed.
    let is_same = |old: &str, new: &str| old.ends_with('\n') && old.lines().eq([new]);
    let mut head = bom.to_owned();
    while let Some(line) = old.next_if(|old| new.next_if(|new| is_same(old, new)).is_some()) {
        head += line;
    }
    let (mut old, mut new): (Vec<_>, Vec<_>) = (old.collect(), new.collect());
    let mut tail = Vec::new();
    while let Some(line) = old.pop_if(|old| new.pop_if(|new| is_same(old, new)).is_some()) {
        tail.push(line);
    }
    // What was changed goes by the first line that it replaces, or else by the commonest end.
    let sample = old.first().filter(|line| line.ends_with('\n')).unwrap_or(&saved);
    let is_crlf = sample.matches("\r\n").count() * 2 > sample.matches('\n').count();
    let usual = if is_crlf { "\r\n" } else { "\n" };
    head.extend(new.into_iter().flat_map(|line| [line, usual]).chain(tail.into_iter().rev()));
    let lacks_last_end = saved.len() > bom.len() && !saved.ends_with('\n');
    let end =
        head.strip_suffix('\n').filter(|_| lacks_last_end).map(|it| it.trim_end_matches('\r'));
    end.unwrap_or(&head).to_owned()
}
