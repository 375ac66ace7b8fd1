//! Writing to and looking in the private area, on either store.

use anyhow::Result;

use crate::mailbox::Mailbox;
use crate::protocol::Hash;
use crate::store::{Backend, Entry, PutMode, Store, StoreExt, ima};

const NAME_DIGITS: usize = 32;
/// An area on IMA with more files than these pages hold is asked for them by name.
const PAGES: usize = 3;

pub fn name_from(bytes: [u8; 32]) -> String {
    format!("{}.md", &hex::encode(bytes)[..NAME_DIGITS])
}

/// The name that a file was written under, whatever a store or a sync tool has added to it.
pub fn original_name(entry: &Entry) -> String {
    format!("{}.md", entry.name.get(..NAME_DIGITS).unwrap_or_default())
}

#[derive(Default)]
pub struct Listing {
    pub entries: Vec<Entry>,
    /// How many more files there may be.
    pub unlisted: usize,
}

impl Mailbox {
    /// The most that one encrypted file may weigh.
    pub(super) fn private_room(&self) -> u64 {
        match self.store.backend() {
            Backend::Folder(_) => super::PRIVATE_LIMIT * 3 / 2,
            Backend::Ima(_) => ima::FILE_LIMIT,
        }
    }

    pub(super) async fn put_in_area(&self, name: &str, armoured: &str) -> Result<()> {
        let shelf = match self.store.backend() {
            Backend::Folder(store) => store.private_shelf(self.me.as_str()).await?,
            Backend::Ima(store) => store.private_shelf(self.me.as_str()).await?,
        };
        let stored = self.store.put(&shelf, name, armoured.as_bytes(), PutMode::Durable).await?;
        // IMA's count moves, and the scout must not go looking for mail behind it.
        match self.store.backend() {
            Backend::Ima(_) => self.change(|it| it.record_own(&stored.entry, Hash::of(armoured))),
            Backend::Folder(_) => Ok(()),
        }
    }

    pub(super) async fn list_private(&self) -> Result<Listing> {
        let mut listing = Listing::default();
        match self.store.backend() {
            Backend::Folder(store) => {
                let shelf = store.private_shelf(self.me.as_str()).await?;
                let folder = crate::store::Folder { id: String::new(), shelf };
                listing.entries = store.list_all(&folder).await?;
            }
            Backend::Ima(store) => {
                for folder in store.private_folders(self.me.as_str()).await? {
                    let mut page = store.list(&folder, None).await?;
                    let total = page.total.map_or(10_000, |total| total as usize);
                    for _ in 1..PAGES {
                        listing.entries.append(&mut page.entries);
                        if let Some(next) = &page.next {
                            page = store.list(&folder, Some(next)).await?;
                        }
                    }
                    listing.entries.append(&mut page.entries);
                    listing.unlisted += page.next.map_or(0, |_| total);
                }
            }
        }
        Ok(listing)
    }

    /// Those of `names` that are there, where a listing could not tell.
    pub(super) async fn check_private(&self, names: &[String]) -> Result<Vec<Entry>> {
        let mut found = Vec::new();
        if let Backend::Ima(store) = self.store.backend() {
            for folder in store.private_folders(self.me.as_str()).await? {
                found.extend(store.check_names(&folder, names).await?);
            }
        }
        Ok(found)
    }

    /// The places of the files of this name: by search if that finds any, and else by listing.
    pub(super) async fn locate_private(&self, name: &str) -> Result<Vec<String>> {
        let mut entries = Vec::new();
        if let Backend::Ima(store) = self.store.backend() {
            let folders = store.private_folders(self.me.as_str()).await?;
            let hits = store.search(name.trim_end_matches(".md")).await.unwrap_or_default();
            for folder in &folders {
                let ours = hits.elsewhere.iter().filter(|hit| hit.folder_id == folder.id);
                entries.extend(ours.map(|hit| hit.in_folder(folder)));
            }
        }
        if entries.is_empty() {
            entries = self.list_private().await?.entries;
        }
        Ok(places_named(&entries, name))
    }
}

pub fn places_named(entries: &[Entry], name: &str) -> Vec<String> {
    let named = entries.iter().filter(|entry| original_name(entry) == name);
    named.filter_map(|entry| entry.place.clone()).collect()
}
