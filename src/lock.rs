//! A lock between the processes of one home. The system frees it when its holder dies.

use std::fs::{File, TryLockError};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};

pub struct Lock(File);

impl Lock {
    pub fn try_acquire(path: &Path) -> Result<Option<Self>> {
        let file = open(path)?;
        Ok(granted(file.try_lock(), path)?.then(|| Self(file)))
    }

    pub async fn acquire(path: &Path) -> Result<Self> {
        loop {
            match Self::try_acquire(path)? {
                Some(lock) => return Ok(lock),
                None => tokio::time::sleep(Duration::from_millis(10)).await,
            }
        }
    }

    /// Those who ask do not take one another for the holder.
    pub fn is_held(path: &Path) -> Result<bool> {
        let asking = Self(open(path)?);
        Ok(!granted(asking.0.try_lock_shared(), path)?)
    }
}

impl Drop for Lock {
    /// Closing the file would do, but not at once on Windows, nor while a forked child has it.
    fn drop(&mut self) {
        _ = self.0.unlock();
    }
}

fn open(path: &Path) -> Result<File> {
    let file = fs_err::OpenOptions::new()
        .read(true)
        .write(true)
        .create(true)
        .truncate(false)
        .open(path)?;
    Ok(file.into_parts().0)
}

fn granted(outcome: Result<(), TryLockError>, path: &Path) -> Result<bool> {
    match outcome {
        Ok(()) => Ok(true),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(error)) => {
            Err(error).with_context(|| format!("cannot lock {}", path.display()))
        }
    }
}
