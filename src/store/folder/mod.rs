//! A directory as a store: local, on a network share, or kept in step by a sync tool.

mod beside;
mod disk;
mod read;
mod watch;
mod write;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

pub use disk::{Disk, Threads, Work};
pub use read::file as read_file;
pub use watch::{Changes, Watcher};

use super::{
    Area, Backend, Entry, Error, Folder, Language, Layout, Page, PutMode, Result, Shelf, Store,
    Stored,
};
use crate::protocol::Marker;

/// A cloud placeholder or a dead share can hang a read for good.
const READ_PATIENCE: Duration = Duration::from_secs(5);
const STORE_PATIENCE: Duration = Duration::from_secs(120);

/// Cheap to clone. A place is a file's path below the top folder, with `/` between its parts.
#[derive(Clone)]
pub struct FolderStore {
    top: Arc<Path>,
    /// The mailbox that has to be there. `None` only while one is being set up.
    pinned: Option<Arc<str>>,
    disk: Arc<dyn Disk>,
}

impl FolderStore {
    pub fn new(top: &Path, pinned: Option<&str>) -> Self {
        Self { top: top.into(), pinned: pinned.map(Into::into), disk: Arc::new(Threads) }
    }

    pub fn on(self, disk: Arc<dyn Disk>) -> Self {
        Self { disk, ..self }
    }

    /// The top folder for a directory that the user named: one that exists, in either spelling,
    /// or the directory itself if that is what they meant.
    pub fn top_folder_in(dir: &Path, language: Language) -> PathBuf {
        let spellings = [language].into_iter().chain(Language::ALL);
        let tops: Vec<_> = spellings.map(|language| dir.join(language.top_folder())).collect();
        let is_marked = |top: &&Path| top.join(Marker::NAME).exists();
        let has_mail = |top: &&Path| top.join(Shelf::from(Area::Handoffs).as_str()).is_dir();
        let named_as_top =
            dir.file_name().is_some_and(|name| Language::is_top_folder(&name.to_string_lossy()));
        let inside = || tops.iter().map(PathBuf::as_path);
        let found = inside()
            .chain([dir])
            .find(is_marked)
            .or_else(|| inside().chain(named_as_top.then_some(dir)).find(has_mail))
            .or_else(|| inside().find(|top| top.is_dir()));
        found.unwrap_or(&tops[0]).to_owned()
    }

    /// The entry at a place that an event named, or `None` if it has gone.
    pub async fn look(&self, places: Vec<String>) -> Result<Vec<(String, Option<Entry>)>> {
        self.in_mailbox(move |store| {
            let look = |place: String| {
                let entry = store.entry(&place).ok();
                (place, entry)
            };
            Ok(places.into_iter().map(look).collect())
        })
        .await
    }

    fn path(&self, place: &str) -> PathBuf {
        place.split('/').fold(self.top.to_path_buf(), |path, part| path.join(part))
    }

    /// Runs file operations off the async thread, once the marker shows that the mailbox is there.
    async fn in_mailbox<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let store = self.clone();
        let checked = move || store.check_marker().and_then(|()| work(&store));
        self.disk
            .patiently(STORE_PATIENCE, checked)
            .await
            .map_err(|error| self.unavailable(error))?
    }

    fn unavailable(&self, cause: impl std::fmt::Display) -> Error {
        Error::Offline(format!(
            "the mailbox at {} is out of reach: {cause}; check that the folder is mounted and \
             synced",
            self.top.display()
        ))
    }
}

#[async_trait]
impl Store for FolderStore {
    async fn lay_out(&self) -> Result<Layout> {
        self.in_mailbox(|store| {
            let layout = if store.top.is_dir() { Layout::Found } else { Layout::Created };
            for shelf in Shelf::standard() {
                fs_err::create_dir_all(store.path(shelf.as_str()))
                    .map_err(|error| store.unavailable(error))?;
            }
            Ok(layout)
        })
        .await
    }

    async fn folders(&self) -> Result<Vec<Folder>> {
        Ok(Area::READ.map(|area| folder_of(area.into())).into())
    }

    async fn list(&self, folder: &Folder, _: Option<&str>) -> Result<Page> {
        let shelf = folder.shelf.clone();
        let entries = self.in_mailbox(move |store| store.walk(&shelf)).await?;
        Ok(Page { entries, ..Page::default() })
    }

    async fn get(&self, place: &str, limit: u64) -> Result<Vec<u8>> {
        let path = self.path(place);
        // A large attachment on a slow share gets a second for each megabyte.
        let patience = READ_PATIENCE + Duration::from_secs(limit >> 20);
        self.disk
            .patiently(patience, move || read::file(&path, limit))
            .await
            .map_err(read::unreadable)?
    }

    async fn put(&self, shelf: &Shelf, name: &str, bytes: &[u8], mode: PutMode) -> Result<Stored> {
        let (shelf, name, bytes) = (shelf.clone(), name.to_owned(), bytes.to_vec());
        let entry = self.in_mailbox(move |store| {
            let written = store.write(&shelf, &name, &bytes, mode);
            written.map_err(|error| Error::File(format!("cannot write {name}: {error}")))
        });
        Ok(Stored { entry: entry.await?, mode })
    }

    async fn relocate(&self, entries: &[Entry], shelf: &Shelf) -> Result<Vec<(String, Entry)>> {
        let (entries, shelf) = (entries.to_vec(), shelf.clone());
        self.in_mailbox(move |store| {
            let moved = |entry: Entry| {
                let place = entry.place?;
                let entry = store.rename(&place, &shelf, &entry.name).ok()?;
                Some((place, entry))
            };
            Ok(entries.into_iter().filter_map(moved).collect())
        })
        .await
    }

    fn backend(&self) -> Backend<'_> {
        Backend::Folder(self)
    }
}

/// A directory's listing takes in its subdirectories, so they all share the area's id.
fn folder_of(shelf: Shelf) -> Folder {
    Folder { id: Shelf::from(shelf.area()).as_str().to_owned(), shelf }
}
