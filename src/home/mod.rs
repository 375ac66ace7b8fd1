//! An agent's own folder on the local disk: its config, its key, and where the rest goes.

mod backup;
mod bell;
mod config;

use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use etcetera::BaseStrategy;
use toml_edit::DocumentMut;

pub use backup::Backup;
pub use bell::Bell;
pub use config::*;

use crate::protocol::{SecretKey, decode};

pub type Identity = [Option<u64>; 3];

#[derive(Clone, Debug)]
pub struct Home(PathBuf);

impl Home {
    /// The chosen folder, or the platform's usual place for data that stays on one machine.
    pub fn locate(chosen: Option<&Path>) -> Result<Self> {
        let dir = match chosen {
            Some(dir) => {
                std::path::absolute(dir).context("the home's path is empty; give a folder")?
            }
            None => {
                let dirs = etcetera::base_strategy::choose_native_strategy()
                    .context("give a home with --home")?;
                // On Windows the data folder roams, and the local one is what etcetera calls the cache.
                if cfg!(windows) { dirs.cache_dir() } else { dirs.data_dir() }.join("kbmail")
            }
        };
        Ok(Self(dir))
    }

    pub fn dir(&self) -> &Path {
        &self.0
    }

    pub fn config_path(&self) -> PathBuf {
        self.0.join("config.toml")
    }

    pub fn key_path(&self) -> PathBuf {
        self.0.join("key")
    }

    pub fn index_path(&self) -> PathBuf {
        self.0.join("index.db")
    }

    /// There while a damaged index cannot be removed, since another process has it open.
    pub fn condemned_path(&self) -> PathBuf {
        self.0.join("index.damaged")
    }

    pub fn journal_path(&self) -> PathBuf {
        self.0.join("journal.db")
    }

    pub fn worker_lock(&self) -> PathBuf {
        self.0.join("worker.lock")
    }

    pub fn notice_lock(&self) -> PathBuf {
        self.0.join("notice.lock")
    }

    pub fn upload_lock(&self) -> PathBuf {
        self.0.join("upload.lock")
    }

    /// Changes when a file that a worker keeps open is removed or replaced.
    #[cfg(unix)]
    pub fn identity(&self) -> Identity {
        let inode =
            |path: PathBuf| Some(std::os::unix::fs::MetadataExt::ino(&path.metadata().ok()?));
        [self.index_path(), self.journal_path(), self.worker_lock()].map(inode)
    }

    /// Windows lets nobody remove a database that is open.
    #[cfg(windows)]
    pub fn identity(&self) -> Identity {
        [self.condemned_path().exists().then_some(0), None, None]
    }

    /// When the key file was made here, which a copy of it does not keep.
    pub fn birth(&self) -> String {
        let made = self.key_path().metadata().and_then(|key| key.created().or(key.modified()));
        made.map(|time| chrono::DateTime::<chrono::Utc>::from(time).to_rfc3339())
            .unwrap_or_default()
    }

    pub fn scout_lock(&self) -> PathBuf {
        self.0.join("scout.lock")
    }

    /// Attachments that cost quota to fetch, by hash.
    pub fn cache_dir(&self) -> PathBuf {
        self.0.join("cache")
    }

    /// Messages that the store would not take.
    pub fn refused_dir(&self) -> PathBuf {
        self.0.join("refused")
    }

    pub fn logs_dir(&self) -> PathBuf {
        self.0.join("logs")
    }

    pub fn work_dir(&self) -> PathBuf {
        self.0.join("work")
    }

    /// The built-in agent's conversations.
    pub fn sessions_dir(&self) -> PathBuf {
        self.0.join("sessions")
    }

    pub fn plugins_dir(&self) -> PathBuf {
        self.0.join("plugins")
    }

    /// The plugins and MCP servers that the owner has approved, by hash.
    pub fn approved_dir(&self) -> PathBuf {
        self.0.join("approved")
    }

    /// Tells the worker that a command has changed something.
    pub fn worker_bell(&self) -> Bell {
        Bell(self.0.join("bells").join("worker"))
    }

    /// Tells whoever waits for mail that the index has changed.
    pub fn reader_bell(&self) -> Bell {
        Bell(self.0.join("bells").join("readers"))
    }

    /// What to say when its disk is full.
    pub fn no_room(&self) -> String {
        format!("there is no room on the disk; free some space for {}", self.0.display())
    }

    pub fn config(&self) -> Result<Config> {
        let path = self.config_path();
        let Some(text) = self.config_text()? else {
            bail!(
                "{} is not set up; run `kbmail init NAME --dir PATH`, or choose another home with \
                 --home",
                self.0.display()
            );
        };
        // The parser's own report would quote the line, which may hold a webhook's key.
        let mut config: Config = toml::from_str(&text).map_err(|error| {
            let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
            let line = before.split('\n').count();
            anyhow::anyhow!(
                "{} needs correcting at line {line}: {}",
                path.display(),
                error.message()
            )
        })?;
        ensure!(
            config.mailbox.dir.is_some() != config.mailbox.ima.is_some(),
            "{} needs correcting: [mailbox] takes one of `dir` and `ima`",
            path.display()
        );
        config.load_roles(&self.0.join("roles"))?;
        let checked =
            config.hooks.iter().try_for_each(HookConfig::check).and(config.check_policy());
        checked.with_context(|| format!("{} needs correcting", path.display()))?;
        Ok(config)
    }

    fn config_text(&self) -> Result<Option<String>> {
        match fs_err::read(self.config_path()) {
            Ok(bytes) => Ok(Some(decode(&bytes))),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    /// Changes the config, keeping the owner's comments and layout.
    pub fn edit_config(&self, edit: impl FnOnce(&mut DocumentMut)) -> Result<()> {
        let mut document: DocumentMut = self.config_text()?.unwrap_or_default().parse()?;
        edit(&mut document);
        write_privately(&self.config_path(), document.to_string().as_bytes())
    }

    pub fn key(&self) -> Result<SecretKey> {
        let path = self.key_path();
        let advice = || {
            format!(
                "the key in {} is missing or damaged; remove what is left of it, then run `kbmail \
                 key import FILE` with your backup, or else `kbmail init` again",
                path.display()
            )
        };
        let bytes = std::fs::read(&path).with_context(advice)?;
        SecretKey::from_file_text(&decode(&bytes)).with_context(advice)
    }

    /// Makes the folder, and a key unless there is one. Says whether the key is new.
    pub fn create(&self) -> Result<bool> {
        self.create_with(|| Ok(SecretKey::from_seed(random()?).to_file_text()))
    }

    fn create_with(&self, key: impl FnOnce() -> Result<String>) -> Result<bool> {
        let mut builder = std::fs::DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
        builder
            .recursive(true)
            .create(&self.0)
            .with_context(|| format!("cannot create {}", self.0.display()))?;
        let is_new = !self.key_path().exists();
        if is_new {
            write_privately(&self.key_path(), key()?.as_bytes())?;
        }
        Ok(is_new)
    }
}

/// Replaces a file atomically and durably, with one that only its owner can read.
pub fn write_privately(path: &Path, bytes: &[u8]) -> Result<()> {
    let write = || -> Result<()> {
        let dir = path.parent().context("it has no folder")?;
        let mut temporary = tempfile::NamedTempFile::new_in(dir)?;
        temporary.write_all(bytes)?;
        temporary.as_file().sync_all()?;
        // Unlike tempfile's, std's rename can replace a file that is being read on Windows.
        std::fs::rename(temporary.into_temp_path().keep()?, path)?;
        #[cfg(unix)]
        std::fs::File::open(dir)?.sync_all()?;
        Ok(())
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

pub fn random<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes)
        .map_err(|error| anyhow::anyhow!("the system gave no random bytes: {error}"))?;
    Ok(bytes)
}
