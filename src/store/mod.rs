//! Where the files are kept: a directory or an IMA knowledge base, behind one trait.

mod error;
pub mod folder;
pub mod ima;
mod layout;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

pub use error::Error;
pub use layout::{Area, Language, Shelf, skeleton};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A store only adds files. It never overwrites or deletes, since IMA cannot.
#[async_trait]
pub trait Store: Send + Sync {
    /// Creates whichever folders of the layout are missing.
    async fn lay_out(&self) -> Result<Layout>;

    /// The folders whose listings together show every file.
    async fn folders(&self) -> Result<Vec<Folder>>;

    async fn list(&self, folder: &Folder, cursor: Option<&str>) -> Result<Page>;

    /// Refuses a file of more than `limit` bytes without reading it all.
    async fn get(&self, place: &str, limit: u64) -> Result<Vec<u8>>;

    /// Adds a file, whole or not at all. Repeating it afterwards adds nothing, and other bytes
    /// that already have the name neither stop it nor are harmed.
    async fn put(&self, shelf: &Shelf, name: &str, bytes: &[u8], mode: PutMode) -> Result<Stored>;

    /// Moves what it can, and gives each moved file's old place with its new entry.
    async fn relocate(&self, entries: &[Entry], shelf: &Shelf) -> Result<Vec<(String, Entry)>>;

    /// The parts that only one kind of store has: events for a directory, probes for IMA.
    fn backend(&self) -> Backend<'_>;
}

#[derive(Clone, Copy)]
pub enum Backend<'a> {
    Folder(&'a folder::FolderStore),
    Ima(&'a ima::ImaStore),
}

/// Whether the mailbox's top folder was there before.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    Created,
    Found,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PutMode {
    /// Others can read the file on return, but a power cut could still take it.
    Visible,
    Durable,
}

pub struct Stored {
    pub entry: Entry,
    /// What the store achieved, which may be more than was asked.
    pub mode: PutMode,
}

/// One folder of the store. On IMA, several can make up one shelf.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Folder {
    pub shelf: Shelf,
    pub id: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    /// What `get` takes. `None` where only the name is known, and a listing has to tell.
    pub place: Option<String>,
    pub folder: Folder,
    pub name: String,
    /// Changes when the content may have.
    pub stamp: String,
}

#[derive(Debug, Default)]
pub struct Page {
    pub entries: Vec<Entry>,
    pub next: Option<String>,
    /// The cursor of the last page, where it can be worked out.
    pub last: Option<String>,
    /// How many files the whole folder has, where the store says.
    pub total: Option<u64>,
}

#[async_trait]
pub trait StoreExt: Store {
    async fn list_all(&self, folder: &Folder) -> Result<Vec<Entry>> {
        let mut page = self.list(folder, None).await?;
        let mut entries = page.entries;
        while let Some(cursor) = page.next {
            page = self.list(folder, Some(&cursor)).await?;
            entries.append(&mut page.entries);
        }
        Ok(entries)
    }

    async fn list_area(&self, area: Area) -> Result<Vec<Entry>> {
        let mut entries = Vec::new();
        let mut listed = Vec::new();
        // A listing may bring subfolders to light.
        while let Some(folder) = (self.folders().await?.into_iter())
            .find(|folder| folder.shelf.area() == area && !listed.contains(folder))
        {
            entries.append(&mut self.list_all(&folder).await?);
            listed.push(folder);
        }
        Ok(entries)
    }
}

impl<S: Store + ?Sized> StoreExt for S {}
