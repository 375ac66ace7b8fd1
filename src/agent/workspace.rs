//! Where a task is done. Its own folder lasts across its rounds: files go in, and files come back.

use std::io::{Cursor, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use cap_std::ambient_authority;
use cap_std::fs::Dir;

use crate::mailbox::INPUT_LIMIT;
use crate::protocol::{Attachment, FULL_TEXT, Part, Round};

/// The folder that holds the attached files.
pub const ATTACHMENTS: &str = "attachments";
const OUT: &str = "out";
/// More files than this go back as one zip, since a header has room for only so many names.
const LOOSE_FILES: usize = 5;
const MAX_FILES: usize = 10_000;
const MAX_DEPTH: usize = 32;

#[derive(Clone)]
pub struct Workspace {
    own: PathBuf,
    /// One of the owner's folders, if the task chose one.
    project: Option<PathBuf>,
}

impl Workspace {
    pub fn new(own: PathBuf, project: Option<PathBuf>) -> Self {
        Self { own, project }
    }

    /// Where the agent starts.
    pub fn dir(&self) -> &Path {
        self.project.as_ref().unwrap_or(&self.own)
    }

    /// The task's own folder.
    pub fn own(&self) -> &Path {
        &self.own
    }

    /// The folders that count as inside.
    pub fn roots(&self) -> impl Iterator<Item = &Path> {
        [&self.own].into_iter().chain(&self.project).map(PathBuf::as_path)
    }

    pub fn attachments(&self) -> PathBuf {
        self.own.join(ATTACHMENTS)
    }

    /// The same, as short as it can be from where the agent starts.
    pub fn shown_attachments(&self) -> PathBuf {
        match self.project {
            Some(_) => self.attachments(),
            None => format!("./{ATTACHMENTS}").into(),
        }
    }

    pub fn out(&self) -> PathBuf {
        self.own.join(OUT)
    }

    /// Readies it for new work: the attachments as they were sent, and nothing yet to return.
    pub fn prepare(&self, parts: &[Part]) -> Result<()> {
        let dir = self.open()?;
        for name in [ATTACHMENTS, OUT] {
            remove(&dir, name)?;
        }
        self.top_up(parts, &[])
    }

    /// Readies it for work that was only blocked. What the agent has made or changed stays, unless a
    /// `new` attachment has its name.
    pub fn top_up(&self, parts: &[Part], new: &[Attachment]) -> Result<()> {
        let dir = self.open()?;
        dir.create_dir_all(OUT)
            .with_context(|| format!("cannot create {}", self.out().display()))?;
        for Part { attachment, bytes } in parts {
            let path = Path::new(ATTACHMENTS).join(attachment.name());
            if new.contains(attachment) || !dir.exists(&path) {
                let written =
                    dir.create_dir_all(ATTACHMENTS).and_then(|()| dir.write(&path, bytes));
                written
                    .with_context(|| format!("cannot write {}", self.own.join(path).display()))?;
            }
        }
        Ok(())
    }

    /// Through this handle, no link that the agent has left can lead out of the folder.
    fn open(&self) -> Result<Dir> {
        fs_err::create_dir_all(&self.own)?;
        Dir::open_ambient_dir(&self.own, ambient_authority())
            .with_context(|| format!("cannot open {}", self.own.display()))
    }

    /// Keeps files that could not be sent, and gives the name of their folder.
    pub fn set_aside(&self, round: Round) -> Result<String> {
        let (dir, name) = (self.open()?, format!("unsent-{round}"));
        remove(&dir, &name)?;
        dir.rename(OUT, &dir, &name)
            .with_context(|| format!("cannot move {}", self.out().display()))?;
        Ok(name)
    }

    /// The files that the agent left in `out`.
    pub fn returned(&self) -> Result<Vec<Part>> {
        let (dir, mut files) = (self.open()?, Vec::new());
        if dir.symlink_metadata(OUT).is_ok() {
            collect(&dir, Path::new(OUT), OUT, &mut files, &mut 0)?;
        }
        files.sort();
        let mut names: Vec<_> = files
            .iter()
            .map(|(name, _)| Part::new(name, Vec::new()).attachment.name().to_lowercase())
            .collect();
        names.push(FULL_TEXT.to_owned());
        names.sort();
        let keep_their_names = files.iter().all(|(name, _)| !name.contains('/'))
            && names.windows(2).all(|pair| pair[0] != pair[1]);
        if files.len() <= LOOSE_FILES && keep_their_names {
            return Ok(files.into_iter().map(|(name, bytes)| Part::new(&name, bytes)).collect());
        }
        let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
        for (name, bytes) in files {
            zip.start_file(name, zip::write::SimpleFileOptions::default())?;
            zip.write_all(&bytes)?;
        }
        Ok(vec![Part::new("files.zip", zip.finish()?.into_inner())])
    }
}

fn remove(dir: &Dir, name: &str) -> Result<()> {
    let removed = match dir.symlink_metadata(name) {
        Ok(found) if found.is_file() => dir.remove_file(name),
        Ok(_) => dir.remove_dir_all(name),
        Err(_) => Ok(()),
    };
    removed.with_context(|| format!("cannot empty `{name}` in the task's folder"))
}

fn collect(
    dir: &Dir,
    path: &Path,
    name: &str,
    files: &mut Vec<(String, Vec<u8>)>,
    size: &mut u64,
) -> Result<()> {
    let metadata = dir.symlink_metadata(path)?;
    if metadata.is_dir() {
        ensure!(
            name.matches('/').count() < MAX_DEPTH,
            "its folders are nested more than {MAX_DEPTH} deep"
        );
        return dir.read_dir(path)?.try_for_each(|child| {
            let child = child?;
            collect(
                dir,
                &path.join(child.file_name()),
                &format!("{name}/{}", child.file_name().to_string_lossy()),
                files,
                size,
            )
        });
    }
    ensure!(metadata.is_file(), "{name} is a link or a device, and only files are sent");
    *size += metadata.len();
    ensure!(
        *size <= INPUT_LIMIT && files.len() < MAX_FILES,
        "they are more than 64 MiB or 10,000 files"
    );
    files.push((
        name.strip_prefix("out/").unwrap_or(name).to_owned(),
        dir.read(path).with_context(|| format!("cannot read {name}"))?,
    ));
    Ok(())
}
