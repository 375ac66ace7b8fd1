//! Publishing into a directory: atomically, and without replacing anything.

use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use backon::{BlockingRetryable, ExponentialBuilder};

use super::{FolderStore, read};
use crate::protocol::Hash;
use crate::store::{Entry, PutMode, Shelf};

impl FolderStore {
    pub(super) fn write(
        &self,
        shelf: &Shelf,
        name: &str,
        bytes: &[u8],
        mode: PutMode,
    ) -> io::Result<Entry> {
        let dir = self.make_shelf(shelf)?;
        // Where other bytes have the name, ours go beside them, under a suffix that readers drop.
        let (stem, ending) = name.split_at(name.rfind('.').unwrap_or(name.len()));
        let twins =
            (0..16).map(|n| format!("{stem}~{}{ending}", Hash::of([bytes, &[n]].concat()).short()));
        for name in [name.to_owned()].into_iter().chain(twins) {
            let path = dir.join(&name);
            if claim(&dir, &path, bytes)? {
                if mode == PutMode::Durable {
                    make_durable(&path)?;
                }
                return self.entry(&shelf.path_of(&name));
            }
        }
        Err(io::Error::other("other files have every name that it could take; remove them"))
    }

    pub(super) fn rename(&self, place: &str, shelf: &Shelf, name: &str) -> io::Result<Entry> {
        let target = self.make_shelf(shelf)?.join(name);
        rename_new(&self.path(place), &target)?;
        self.entry(&shelf.path_of(name))
    }

    fn make_shelf(&self, shelf: &Shelf) -> io::Result<PathBuf> {
        let path = self.path(shelf.as_str());
        if let Some((parent, _)) = shelf.split() {
            let parent = self.make_shelf(&parent)?;
            read::refuse_link(&path, shelf)?;
            if !path.is_dir() {
                // Never its parents, which would put a mailbox on a share's bare mount point.
                fs_err::create_dir(&path)
                    .or_else(|error| path.is_dir().then_some(()).ok_or(error))?;
                sync_dir(&parent);
            }
        }
        Ok(path)
    }
}

/// Whether `path` now holds these bytes, having been free or held them already.
fn claim(dir: &Path, path: &Path, bytes: &[u8]) -> io::Result<bool> {
    if !is_taken(path) {
        let mut builder = tempfile::Builder::new();
        // The other agent may be another user, so the umask decides, as for any new file.
        #[cfg(unix)]
        builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o666));
        let mut temporary = builder.prefix(".kbmail-").suffix(".tmp").tempfile_in(dir)?;
        temporary.write_all(bytes)?;
        let temporary = temporary.into_temp_path().keep()?;
        match rename_new(&temporary, path) {
            Ok(()) => return Ok(true),
            Err(error) => {
                _ = std::fs::remove_file(&temporary);
                if error.kind() != ErrorKind::AlreadyExists {
                    return Err(error);
                }
            }
        }
    }
    Ok(read::file(path, bytes.len() as u64).is_ok_and(|found| found == bytes))
}

fn is_taken(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}

/// Renames without replacing, and waits out a virus scanner that has the file open.
fn rename_new(from: &Path, to: &Path) -> io::Result<()> {
    let rename = || {
        let mut source = tempfile::TempPath::try_from_path(from)?;
        source.disable_cleanup(true);
        match source.persist_noclobber(to) {
            Ok(()) => Ok(()),
            Err(_) if is_taken(to) => Err(ErrorKind::AlreadyExists.into()),
            // Some file systems have neither an exclusive rename nor hard links.
            Err(_) => std::fs::rename(from, to),
        }
    };
    retry_while_held(rename)
}

fn retry_while_held<T>(operation: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    const SHARING_VIOLATION: i32 = 32;
    let is_held = |error: &io::Error| {
        cfg!(windows)
            && (error.kind() == ErrorKind::PermissionDenied
                || error.raw_os_error() == Some(SHARING_VIOLATION))
    };
    let pauses =
        ExponentialBuilder::new().with_min_delay(Duration::from_millis(20)).with_max_times(6);
    operation.retry(pauses).when(is_held).call()
}

fn make_durable(path: &Path) -> io::Result<()> {
    // Windows flushes only a file that is open for writing.
    let open = || std::fs::OpenOptions::new().read(true).write(cfg!(windows)).open(path);
    retry_while_held(open)?.sync_all()?;
    path.parent().into_iter().for_each(sync_dir);
    Ok(())
}

/// Windows and some shares cannot sync a directory; there, the file's own sync is all there is.
fn sync_dir(dir: &Path) {
    _ = std::fs::File::open(dir).and_then(|dir| dir.sync_all());
}
