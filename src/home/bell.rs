//! How the processes of one home wake each other: by touching a file that the other watches.

use std::path::PathBuf;
use std::sync::Arc;

use notify::{Config, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};
use tokio::sync::Notify;

/// A bell only hurries things, so its failures are ignored: whoever listens also has a timer.
pub struct Bell(pub(super) PathBuf);

impl Bell {
    pub fn ring(&self) {
        // Truncating would make some file systems flush the file.
        let file = std::fs::OpenOptions::new()
            .write(true)
            .create(true)
            .truncate(false)
            .open(self.0.join("bell"));
        _ = file.and_then(|mut file| std::io::Write::write_all(&mut file, b"."));
    }

    /// Signals `rung` at each ring, for as long as the result is kept.
    pub fn listen(&self, rung: Arc<Notify>) -> Option<RecommendedWatcher> {
        std::fs::create_dir_all(&self.0).ok()?;
        let config = Config::default().with_event_kinds(EventKindMask::CORE);
        let mut watcher = RecommendedWatcher::new(move |_| rung.notify_one(), config).ok()?;
        watcher.watch(&self.0, RecursiveMode::NonRecursive).ok()?;
        Some(watcher)
    }
}
