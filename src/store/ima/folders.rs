//! Finding and creating the mailbox's folders. Folders with the same path are read as one.

use std::collections::BTreeSet;

use serde_json::json;

use super::ImaStore;
use super::client::Failure;
use super::ledger::Quota;
use super::wire::{Action, Item, List, NewFolder, PAGE_SIZE};
use crate::database::{Commit, Records};
use crate::store::{Area, Entry, Error, Folder, Language, Layout, Page, Result, Shelf};

impl ImaStore {
    pub(super) fn known_folders(&self) -> Result<BTreeSet<Folder>> {
        Ok(self.database().read().record(&self.folders_key())?.unwrap_or_default())
    }

    pub(super) fn remember(&self, found: impl IntoIterator<Item = Folder>) -> Result<()> {
        Ok(self.database().write(Commit::Lazy, |db| {
            let mut folders: BTreeSet<Folder> = db.record(&self.folders_key())?.unwrap_or_default();
            folders.extend(found);
            db.set_record(&self.folders_key(), &folders)
        })?)
    }

    pub(super) fn forget_folders(&self) -> Result<()> {
        Ok(self.database().write(Commit::Lazy, |db| db.set_record(&self.folders_key(), &()))?)
    }

    fn folders_key(&self) -> String {
        format!("folders {}", self.base.id)
    }

    pub fn known_on(&self, shelf: &Shelf) -> Result<Vec<Folder>> {
        let on_shelf = |folder: &Folder| folder.shelf.as_str().eq_ignore_ascii_case(shelf.as_str());
        Ok(self.known_folders()?.into_iter().filter(on_shelf).collect())
    }

    /// Looks for top folders and their children, such as those of an `init` that raced ours.
    /// Gives the files that lie in the top folders, since the listings showed them anyway.
    pub async fn survey(&self) -> Result<Vec<Entry>> {
        self.find_tops().await?;
        self.look_inside(&Area::Top.into()).await
    }

    async fn find_tops(&self) -> Result<()> {
        let is_top = |item: &Item| item.is_folder() && Language::is_top_folder(&item.title);
        let (mut cursor, mut folders_seen) = (None, 0);
        loop {
            let page = self.page(None, cursor.as_deref()).await?;
            let root = page.current_path.last();
            let in_root = |item: &&Item| {
                root.is_none_or(|root| {
                    item.parent_folder_id.is_empty() || item.parent_folder_id == root.folder_id
                })
            };
            let top = |item: &Item| Folder { shelf: Area::Top.into(), id: item.media_id.clone() };
            self.remember(page.items.iter().filter(in_root).filter(|item| is_top(item)).map(top))?;
            folders_seen +=
                page.items.iter().filter(in_root).filter(|item| item.is_folder()).count() as i64;
            if page.next().is_none()
                || root.and_then(|root| root.folder_number).is_some_and(|all| folders_seen >= all)
            {
                return Ok(());
            }
            // A root full of the owner's documents would take a day's listings to page through.
            if cursor.is_none() {
                for language in Language::ALL {
                    let hits = self.search_items(language.top_folder()).await.unwrap_or_default();
                    self.remember(
                        hits.iter().filter(in_root).filter(|item| is_top(item)).map(top),
                    )?;
                }
            }
            if !self.known_on(&Area::Top.into())?.is_empty() {
                return Ok(());
            }
            cursor = page.next();
        }
    }

    /// Lists a shelf until all of its subfolders are known.
    async fn look_inside(&self, shelf: &Shelf) -> Result<Vec<Entry>> {
        let mut entries = Vec::new();
        for folder in self.known_on(shelf)? {
            let (mut cursor, mut folders_seen) = (None, 0);
            loop {
                let (mut page, subfolders) = self.list_folder(&folder, cursor.as_deref()).await?;
                entries.append(&mut page.entries);
                folders_seen += subfolders.on_page;
                cursor = page.next;
                // The top folder is read to its end, since the marker lies there.
                let all_seen = shelf.area() != Area::Top
                    && subfolders.in_all.is_some_and(|all| folders_seen >= all);
                if cursor.is_none() || all_seen {
                    break;
                }
            }
        }
        Ok(entries)
    }

    /// The folder to write to. Every machine picks the lowest id, so that twins stay nearly empty.
    pub(super) async fn folder_for(&self, shelf: &Shelf) -> Result<Folder> {
        if self.known_folders()?.is_empty() {
            self.survey().await?;
        }
        if let Some(folder) = self.known_on(shelf)?.into_iter().next() {
            return Ok(folder);
        }
        let Some((parent, _)) = shelf.split() else { return Err(top_is_gone()) };
        let parent = Box::pin(self.folder_for(&parent)).await?;
        // With no listing to spare, a twin folder is better than a wait.
        if self.ledger().usage(Quota::Listings)?.left > 0 {
            self.look_inside(&parent.shelf).await?;
        }
        match self.known_on(shelf)?.into_iter().next() {
            Some(folder) => Ok(folder),
            None => self.create_folder(shelf, Some(&parent)).await,
        }
    }

    pub(super) async fn create_layout(&self) -> Result<Layout> {
        // What we uploaded once may have been removed since.
        self.forget_finished_uploads()?;
        *self.top_files.lock() = Some(self.survey_afresh().await?);
        let (top, layout) = match self.known_on(&Area::Top.into())?.into_iter().next() {
            Some(top) => (top, Layout::Found),
            None => (self.create_folder(&Area::Top.into(), None).await?, Layout::Created),
        };
        self.create_shelves(&top).await?;
        Ok(layout)
    }

    /// Looks the folders up afresh, and gives how many had to be created.
    pub async fn mend_layout(&self) -> Result<usize> {
        self.survey_afresh().await?;
        let top = self.known_on(&Area::Top.into())?.into_iter().next().ok_or_else(top_is_gone)?;
        self.create_shelves(&top).await
    }

    /// Drops the folders that have gone. If it fails, we know no less than before.
    async fn survey_afresh(&self) -> Result<Vec<Entry>> {
        let before = self.known_folders()?;
        self.forget_folders()?;
        let surveyed = self.survey().await;
        if surveyed.is_err() {
            self.remember(before)?;
        }
        surveyed
    }

    async fn create_shelves(&self, top: &Folder) -> Result<usize> {
        let mut created = 0;
        for shelf in Shelf::standard() {
            if self.known_on(&shelf)?.is_empty() {
                self.create_folder(&shelf, Some(top)).await?;
                created += 1;
            }
        }
        Ok(created)
    }

    async fn create_folder(&self, shelf: &Shelf, parent: Option<&Folder>) -> Result<Folder> {
        let name = shelf.split().map_or(self.language.top_folder(), |(_, name)| name);
        let mut request = json!({"knowledge_base_id": self.base.id, "name": name});
        if let Some(parent) = parent {
            request["folder_id"] = json!(parent.id);
        }
        let created: NewFolder = self.in_folder(Action::CreateFolder, request).await?;
        let folder = Folder { shelf: shelf.clone(), id: created.media_id };
        self.remember([folder.clone()])?;
        Ok(folder)
    }

    /// One page of a folder's files. Its subfolders are remembered on the way.
    pub(super) async fn list_folder(
        &self,
        folder: &Folder,
        cursor: Option<&str>,
    ) -> Result<(Page, Subfolders)> {
        let listed = self.page(Some(folder), cursor).await?;
        let next = listed.next();
        let counts = listed.current_path.last();
        let (files, in_all) =
            (counts.and_then(|path| path.file_number), counts.and_then(|path| path.folder_number));
        let total = files.and_then(|files| u64::try_from(files).ok());
        // A first cursor that is the page's length shows that cursors are offsets.
        let is_offset = cursor.is_none() && next == Some(listed.items.len().to_string());
        let last = total.filter(|_| is_offset).map(|total| {
            (total + in_all.unwrap_or(0).unsigned_abs()).saturating_sub(PAGE_SIZE).to_string()
        });

        let own = listed
            .items
            .into_iter()
            .filter(|item| item.parent_folder_id.is_empty() || item.parent_folder_id == folder.id);
        let (subfolders, files): (Vec<_>, Vec<_>) = own.partition(Item::is_folder);
        let on_page = subfolders.len() as i64;
        self.remember(subfolders.into_iter().map(|item| Folder {
            shelf: Shelf::new(folder.shelf.path_of(&item.title)),
            id: item.media_id,
        }))?;
        let entries = files.into_iter().map(|item| super::entry(folder, item)).collect();
        Ok((Page { entries, next, last, total }, Subfolders { on_page, in_all }))
    }

    pub(super) async fn page(
        &self,
        folder: Option<&Folder>,
        cursor: Option<&str>,
    ) -> Result<List<Item>> {
        let mut request = json!({
            "knowledge_base_id": self.base.id,
            "cursor": cursor.unwrap_or_default(),
            "limit": PAGE_SIZE,
        });
        if let Some(folder) = folder {
            request["folder_id"] = json!(folder.id);
        }
        self.in_folder(Action::List, request).await
    }

    /// A call that names a folder. If the folder has gone, the next one looks them all up again.
    pub(super) async fn in_folder<T: serde::de::DeserializeOwned>(
        &self,
        action: Action,
        request: serde_json::Value,
    ) -> Result<T> {
        match self.client.call(action, request).await {
            Err(Failure::NoSuchFolder) => {
                self.forget_folders().and(Err(Failure::NoSuchFolder.into()))
            }
            // No fault of the message that needed the folder.
            Err(Failure::BadRequest(cause)) => {
                self.ledger().failed(action.quota(), &cause)?;
                Err(Error::Unavailable(cause))
            }
            outcome => Ok(outcome?),
        }
    }
}

pub(super) struct Subfolders {
    on_page: i64,
    in_all: Option<i64>,
}

pub(super) fn top_is_gone() -> Error {
    Error::NeedsOwner(
        "the knowledge base has no folder named shared or 共享; restore it in the app, or run \
         `kbmail init` again"
            .into(),
    )
}
