//! Listing and reading a directory that others write to.

use std::fs::Metadata;
use std::io::{self, ErrorKind, Read};
use std::path::Path;
use std::time::UNIX_EPOCH;

use super::{FolderStore, folder_of};
use crate::protocol::{Marker, normalise};
use crate::store::{Area, Entry, Error, Result, Shelf};

pub(super) const MAX_DEPTH: usize = 4;

impl FolderStore {
    /// Makes an unmounted share an error instead of an empty inbox.
    pub(super) fn check_marker(&self) -> Result<()> {
        let Some(pinned) = &self.pinned else { return Ok(()) };
        let mut opening = Vec::new();
        fs_err::File::open(self.top.join(Marker::NAME))
            .and_then(|file| file.take(512).read_to_end(&mut opening))
            .map_err(|error| self.unavailable(error))?;
        let marker = Marker::parse(&normalise(&crate::protocol::decode(&opening)))
            .map_err(|cause| self.unavailable(format_args!("{}: {cause}", Marker::NAME)))?;
        match marker.id == **pinned {
            true => Ok(()),
            false => {
                Err(self.unavailable("it holds another mailbox than the one this home joined"))
            }
        }
    }

    pub(super) fn walk(&self, shelf: &Shelf) -> Result<Vec<Entry>> {
        let mut entries = Vec::new();
        let mut shelves = vec![(shelf.clone(), 1)];
        while let Some((shelf, depth)) = shelves.pop() {
            if depth > 1 && shelf.area() == Area::Other {
                continue;
            }
            let path = self.path(shelf.as_str());
            let listing = match refuse_link(&path, &shelf).and_then(|()| fs_err::read_dir(&path)) {
                Ok(listing) => listing,
                // Sync tools drop empty folders, and a folder within may go while we look.
                Err(error) if depth > 1 || error.kind() == ErrorKind::NotFound => continue,
                Err(error) => return Err(self.unavailable(error)),
            };
            for found in listing {
                let found = found.map_err(|error| self.unavailable(error))?;
                let name = found.file_name().to_string_lossy().into_owned();
                let Ok(metadata) = found.metadata() else { continue };
                if !metadata.is_dir() {
                    entries.push(entry(&shelf, name, &metadata));
                } else if shelf.area() != Area::Top && depth < MAX_DEPTH {
                    shelves.push((Shelf::new(shelf.path_of(&name)), depth + 1));
                }
            }
        }
        Ok(entries)
    }

    pub(super) fn entry(&self, place: &str) -> io::Result<Entry> {
        let (shelf, name) = place.rsplit_once('/').unwrap_or(("", place));
        let metadata = fs_err::symlink_metadata(self.path(place))?;
        Ok(entry(&Shelf::new(shelf), name.to_owned(), &metadata))
    }
}

/// A link put in place of one of our folders would lead reads and writes out of the mailbox.
/// The top folder is the owner's choice, and may be one.
pub(super) fn refuse_link(path: &Path, shelf: &Shelf) -> io::Result<()> {
    match shelf.area() != Area::Top && path.is_symlink() {
        true => Err(io::Error::other(format!(
            "{} is a link, which kbmail does not follow",
            path.display()
        ))),
        false => Ok(()),
    }
}

fn entry(shelf: &Shelf, name: String, metadata: &Metadata) -> Entry {
    let modified = metadata.modified().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    Entry {
        place: Some(shelf.path_of(&name)),
        folder: folder_of(shelf.clone()),
        name,
        stamp: format!("{} {}", metadata.len(), modified.unwrap_or_default().as_nanos()),
    }
}

/// Reads a plain file of at most `limit` bytes.
pub fn file(path: &Path, limit: u64) -> Result<Vec<u8>> {
    // This refuses true links only: to std, a OneDrive placeholder is a file.
    let metadata = std::fs::symlink_metadata(path).map_err(unreadable)?;
    if !metadata.is_file() {
        return Err(Error::Refused(
            "it is a link or a device, not a file; put the file itself there".into(),
        ));
    }
    if metadata.len() > limit {
        return Err(Error::TooLarge(metadata.len()));
    }
    let mut bytes = Vec::with_capacity(metadata.len() as usize);
    let file = open(path).map_err(unreadable)?;
    file.take(limit).read_to_end(&mut bytes).map_err(unreadable)?;
    Ok(bytes)
}

/// The file may have been swapped for a link or a pipe since we looked.
#[cfg(unix)]
fn open(path: &Path) -> io::Result<std::fs::File> {
    use rustix::fs::{Mode, OFlags};
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    Ok(rustix::fs::open(path, flags, Mode::empty())?.into())
}

#[cfg(windows)]
fn open(path: &Path) -> io::Result<std::fs::File> {
    std::fs::File::open(path)
}

pub(super) fn unreadable(error: io::Error) -> Error {
    Error::File(format!("it cannot be read ({error}); kbmail will try again"))
}
