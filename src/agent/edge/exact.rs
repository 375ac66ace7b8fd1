//! Files that kbmail opens on a run's behalf, with its own rights.
//!
//! A confined program can put a link on the way after the policy has judged a path. So these take a
//! resolved path, and fail rather than follow any link.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Purpose {
    Read,
    /// The file and its folders are made if need be.
    Write,
}

pub fn read_exactly(path: &Path, limit: u64) -> Result<Vec<u8>> {
    let read = || {
        let mut bytes = Vec::new();
        let file = open_file(path, Purpose::Read)?;
        ensure!(file.metadata()?.len() <= limit, "it is larger than {} MiB", limit >> 20);
        file.take(limit).read_to_end(&mut bytes)?;
        Ok(bytes)
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

pub fn write_exactly(path: &Path, bytes: &[u8]) -> Result<File> {
    let write = || -> Result<File> {
        let mut file = open_file(path, Purpose::Write)?;
        file.write_all(bytes)?;
        file.set_len(bytes.len() as u64)?;
        Ok(file)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

pub fn is_file_exactly(path: &Path) -> bool {
    open_file(path, Purpose::Read).is_ok()
}

fn open_file(path: &Path, purpose: Purpose) -> Result<File> {
    let file = open(path, purpose)?;
    ensure!(file.metadata()?.is_file(), "it is not a plain file");
    Ok(file)
}

#[cfg(unix)]
fn open(path: &Path, purpose: Purpose) -> io::Result<File> {
    use rustix::fs::{CWD, Mode, OFlags, mkdirat, openat};
    // Passing through a folder must not take the right to list it.
    #[cfg(target_os = "linux")]
    const PASSING: OFlags = OFlags::PATH;
    #[cfg(not(target_os = "linux"))]
    const PASSING: OFlags = OFlags::RDONLY;

    // Opening a pipe would otherwise wait for its other end.
    let exactly = OFlags::NOFOLLOW | OFlags::CLOEXEC | OFlags::NONBLOCK | OFlags::NOCTTY;
    let passing = exactly | PASSING | OFlags::DIRECTORY;
    let (above, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::IsADirectory)?;
    let mut folder = openat(CWD, "/", passing, Mode::empty())?;
    for step in above.iter().skip(1) {
        if purpose == Purpose::Write {
            _ = mkdirat(&folder, step, Mode::from_raw_mode(0o777));
        }
        folder = openat(&folder, step, passing, Mode::empty())?;
    }
    let access = match purpose {
        Purpose::Read => OFlags::RDONLY,
        Purpose::Write => OFlags::WRONLY | OFlags::CREATE,
    };
    Ok(openat(&folder, name, exactly | access, Mode::from_raw_mode(0o666))?.into())
}

/// Without a sandbox, a program that could plant a link could as well open the file.
#[cfg(not(unix))]
fn open(path: &Path, purpose: Purpose) -> io::Result<File> {
    if purpose == Purpose::Read {
        return File::open(path);
    }
    path.parent().map_or(Ok(()), std::fs::create_dir_all)?;
    File::options().write(true).create(true).truncate(false).open(path)
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    #[test]
    fn a_link_that_appears_after_a_path_was_resolved_is_not_followed() {
        let scratch = tempfile::tempdir().unwrap();
        let root = scratch.path().canonicalize().unwrap();
        write_exactly(&root.join("outside/key"), b"decoy").unwrap();
        std::os::unix::fs::symlink("outside", root.join("folder")).unwrap();
        std::os::unix::fs::symlink("outside/key", root.join("file")).unwrap();
        for planted in ["folder/key", "folder/new/file", "file"].map(|name| root.join(name)) {
            assert!(read_exactly(&planted, 99).is_err() && write_exactly(&planted, b"").is_err());
        }
        assert_eq!(read_exactly(&root.join("outside/key"), 99).unwrap(), b"decoy");
        assert_eq!(root.join("outside").read_dir().unwrap().count(), 1);
    }
}
