//! A small folder in memory, so that what is hashed, shown and copied is one and the same.

use std::fs::Permissions;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::agent::edge::{read_exactly, resolve, write_exactly};
use crate::protocol::Hash;

const SIZE_LIMIT: u64 = 32 << 20;
const MAX_FILES: usize = 2000;

/// Each file by its path in the folder, in order.
#[derive(Default)]
pub struct Bundle(Vec<(PathBuf, Vec<u8>, Permissions)>);

impl Bundle {
    /// `folder` is resolved, and may hold no link.
    pub fn read(folder: &Path) -> Result<Self> {
        let (mut files, mut size) = (Vec::new(), 0);
        let mut walk = ignore::WalkBuilder::new(folder);
        walk.standard_filters(false).sort_by_file_name(Ord::cmp);
        for entry in walk.filter_entry(|entry| entry.file_name() != ".git").build() {
            let entry = entry?;
            ensure!(!entry.path_is_symlink(), "{} is a link", entry.path().display());
            let metadata = entry.metadata()?;
            if !metadata.is_dir() {
                let bytes = read_exactly(entry.path(), SIZE_LIMIT)?;
                size += bytes.len() as u64;
                ensure!(
                    size <= SIZE_LIMIT && files.len() < MAX_FILES,
                    "it holds more than 32 MiB or 2,000 files"
                );
                files.push((
                    entry.path().strip_prefix(folder)?.into(),
                    bytes,
                    metadata.permissions(),
                ));
            }
        }
        Ok(Self(files))
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Path, &[u8])> {
        self.0.iter().map(|(path, bytes, _)| (path.as_path(), bytes.as_slice()))
    }

    pub fn fingerprint(&self) -> Hash {
        let lines = self.iter().map(|(path, bytes)| format!("{path:?} {}\n", Hash::of(bytes)));
        Hash::of(lines.collect::<String>())
    }

    pub fn write(&self, folder: &Path) -> Result<()> {
        self.write_below(folder, Path::new(""))
    }

    /// No run can have changed the way to `root`. Below it, a link is an error.
    pub fn write_below(&self, root: &Path, folder: &Path) -> Result<()> {
        let folder = resolve(root).context("its folder is a loop of links")?.join(folder);
        for (path, bytes, permissions) in &self.0 {
            make_runnable(&write_exactly(&folder.join(path), bytes)?, permissions)?;
        }
        Ok(())
    }
}

/// Only that right is copied, since a read-only copy could not be written again.
#[cfg(unix)]
fn make_runnable(file: &std::fs::File, like: &Permissions) -> std::io::Result<()> {
    use std::os::unix::fs::PermissionsExt;
    file.set_permissions(Permissions::from_mode(0o600 | like.mode() & 0o100))
}

#[cfg(not(unix))]
fn make_runnable(_: &std::fs::File, _: &Permissions) -> std::io::Result<()> {
    Ok(())
}
