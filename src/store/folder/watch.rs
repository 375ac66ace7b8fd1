//! File events. They only hurry a sync along: a share may report none, so rescans are the truth.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use notify::{Config, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher as _};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{FolderStore, read};
use crate::store::{Area, Shelf};

/// Past this many changed files, one rescan is cheaper than looking at each.
const MAX_PLACES: usize = 2000;

#[derive(Debug, Default)]
pub struct Changes {
    pub places: BTreeSet<String>,
    /// Events were lost, or a whole folder came.
    pub rescan: bool,
}

pub struct Watcher {
    changes: Arc<Mutex<Changes>>,
    _events: RecommendedWatcher,
}

impl Watcher {
    pub fn take(&self) -> Changes {
        std::mem::take(&mut self.changes.lock())
    }
}

impl FolderStore {
    /// Collects changes, and signals `changed` for each.
    pub fn watch(&self, changed: Arc<Notify>) -> notify::Result<Watcher> {
        let changes = Arc::new(Mutex::new(Changes::default()));
        let (top, collected) = (self.top.clone(), changes.clone());
        let collect = move |event: notify::Result<notify::Event>| {
            let mut changes = collected.lock();
            let event = event.ok().filter(|event| !event.need_rescan());
            changes.rescan |= event.is_none() || changes.places.len() >= MAX_PLACES;
            for path in event.iter().flat_map(|event| &event.paths) {
                match place_of(&top, path) {
                    // Windows reports a folder as modified whenever a file in it is.
                    Some(_) if path.is_dir() => {
                        changes.rescan |= event.as_ref().is_some_and(|event| event.kind.is_create())
                    }
                    Some(place) if !changes.rescan => _ = changes.places.insert(place),
                    _ => {}
                }
            }
            if changes.rescan || !changes.places.is_empty() {
                changed.notify_one();
            }
        };
        let config =
            Config::default().with_event_kinds(EventKindMask::CORE).with_follow_symlinks(false);
        let mut events = RecommendedWatcher::new(collect, config)?;
        events.watch(&self.top, RecursiveMode::Recursive)?;
        Ok(Watcher { changes, _events: events })
    }
}

/// `None` for a path that a listing would not show, or that is temporary.
fn place_of(top: &Path, path: &Path) -> Option<String> {
    let parts: Vec<_> =
        path.strip_prefix(top).ok()?.iter().map(|part| part.to_string_lossy()).collect();
    let (name, folders) = parts.split_last()?;
    let hidden = name.starts_with(['.', '~']);
    let shelf = Shelf::new(folders.join("/"));
    (!hidden && folders.len() <= read::MAX_DEPTH && shelf.area() != Area::Other)
        .then(|| shelf.path_of(name))
}
