//! The caller's own files: those that go with a message, and attachments being saved.

use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::mailbox::{Content, INPUT_LIMIT};
use crate::protocol::{Hash, Part, decode};
use crate::store::folder;

pub(super) const STDIN: &str = "-";

/// What a message is to say, and the files to go with it.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Words {
    text: String,
    /// Where the text comes from.
    file: Option<PathBuf>,
    attach: Vec<PathBuf>,
    /// What `attach` names, once it has been read.
    parcels: Vec<Parcel>,
}

/// A file on its way between the caller and the mailbox.
#[derive(Serialize, Deserialize)]
pub struct Parcel {
    name: String,
    #[serde(serialize_with = "to_base64", deserialize_with = "from_base64")]
    bytes: Vec<u8>,
}

impl Words {
    /// A path of `-` is stdin.
    pub fn new(text: String, file: Option<PathBuf>, attach: Vec<PathBuf>) -> Self {
        Self { text, file, attach, parcels: Vec::new() }
    }

    /// Reads the files, and puts the place where each really is for its path.
    pub(super) fn load(&mut self) -> Result<()> {
        let mut room = INPUT_LIMIT;
        let mut read = |path: &mut PathBuf| {
            let past = "takes this message past the limit of 64 MiB; send a link instead";
            let too_large = format!("{} {past}", path.display());
            read(path, &mut room, &too_large)
        };
        if let Some(path) = &mut self.file {
            self.text = decode(&read(path)?);
        }
        ensure!(
            !self.text.contains('\0'),
            "that file is not text; send it with --attach, along with a line that says what to do"
        );
        for path in &mut self.attach {
            let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
            self.parcels.push(Parcel { name, bytes: read(path)? });
        }
        Ok(())
    }

    pub fn into_text(mut self) -> Result<String> {
        self.load().map(|()| self.text)
    }

    /// The files that were read.
    pub(super) fn sources(&self) -> Vec<PathBuf> {
        on_disk(self.file.iter().chain(&self.attach))
    }

    pub(super) fn content(&self) -> Content {
        Content { text: self.text.clone(), parts: self.parcels.iter().map(Parcel::part).collect() }
    }
}

pub(super) fn on_disk<'a>(paths: impl IntoIterator<Item = &'a PathBuf>) -> Vec<PathBuf> {
    paths.into_iter().filter(|path| *path != STDIN).cloned().collect()
}

/// Reads a file that the caller named, or stdin for `-`, and takes its size off `room`.
pub fn read(path: &mut PathBuf, room: &mut u64, too_large: &str) -> Result<Vec<u8>> {
    let shown = path.display().to_string();
    let too_large = || too_large.to_owned();
    let unreadable = || format!("cannot read {shown}");
    let source: Box<dyn Read> = if path == STDIN {
        Box::new(std::io::stdin())
    } else {
        ensure!(!path.is_dir(), "{shown} is a folder; zip it first");
        // A pipe that a shell has named is nowhere else.
        *path = dunce::canonicalize(&*path).unwrap_or_else(|_| path.clone());
        let file = std::fs::File::open(&*path).with_context(unreadable)?;
        ensure!(file.metadata()?.len() <= *room, too_large());
        Box::new(file)
    };
    let mut bytes = Vec::new();
    source.take(*room + 1).read_to_end(&mut bytes).with_context(unreadable)?;
    *room = room.checked_sub(bytes.len() as u64).with_context(too_large)?;
    Ok(bytes)
}

impl From<Part> for Parcel {
    fn from(part: Part) -> Self {
        Self { name: part.attachment.name().to_owned(), bytes: part.bytes }
    }
}

impl Parcel {
    fn part(&self) -> Part {
        Part::new(&self.name, self.bytes.clone())
    }

    /// Where it may be saved: under its own name, or where that is taken, under one of the others.
    pub(super) fn places(&self, round: u16, dir: &Path) -> [PathBuf; 3] {
        let attachment = self.part().attachment;
        let (name, short) = (attachment.name(), attachment.hash.short());
        [name.to_owned(), format!("round{round}-{name}"), format!("{short}-{name}")]
            .map(|name| dir.join(name))
    }

    /// As a person who has to allow the saving is shown it.
    pub(super) fn describe(&self, place: &Path) -> String {
        format!("{} ({} bytes, {})", place.display(), self.bytes.len(), Hash::of(&self.bytes))
    }

    /// Nothing that is in the folder already is replaced.
    pub(super) fn save(self, round: u16, dir: &Path) -> Result<PathBuf> {
        fs_err::create_dir_all(dir)?;
        let (paths, Self { name, bytes }) = (self.places(round, dir), self);
        let holds_it = |path: &Path| {
            folder::read_file(path, bytes.len() as u64).is_ok_and(|found| found == bytes)
        };
        let path = paths.iter().find(|path| path.symlink_metadata().is_err() || holds_it(path));
        let path = path.with_context(|| {
            format!("{} has another {name} already; choose an empty folder", dir.display())
        })?;
        if *path != paths[0] {
            tracing::warn!(
                "another file is called {name}, so round {round}'s is {}",
                path.display()
            );
        }
        fs_err::write(path, &bytes)?;
        Ok(path.clone())
    }
}

fn to_base64<S: Serializer>(bytes: &[u8], to: S) -> Result<S::Ok, S::Error> {
    to.serialize_str(&BASE64_STANDARD.encode(bytes))
}

fn from_base64<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<u8>, D::Error> {
    BASE64_STANDARD.decode(String::deserialize(from)?).map_err(serde::de::Error::custom)
}
