//! What the account stores: bases, folders and files.
//!
//! Lists are kept sorted, so that a call costs about the same with 8,000 files as with eight.

use std::collections::HashMap;
use std::ops::Index;
use std::sync::Arc;

use chrono::{DateTime, Utc};

use super::titles::Titles;
use super::{BASE_ID, BASE_NAME, Order, media};

/// An entry's place in the library. Later entries have higher slots, and none is reused.
pub type Slot = usize;

/// The position of [`BASE_ID`] among the bases.
const MAIN_BASE: usize = 0;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoredFile {
    pub path: String,
    pub bytes: Vec<u8>,
    pub added_at: DateTime<Utc>,
}

pub struct Base {
    pub id: String,
    pub name: String,
    pub root: Slot,
    pub deleted: bool,
    /// The files of all folders, oldest first.
    pub files: Vec<Slot>,
    /// The last `content_count` given out, where a frozen count stays.
    pub reported_count: usize,
}

/// A file or a folder.
pub struct Entry {
    pub id: String,
    pub title: String,
    pub media_type: u64,
    pub base: usize,
    pub parent: Option<Slot>,
    pub added_at: DateTime<Utc>,
    pub bytes: Arc<[u8]>,
    pub removed: bool,
    by_age: Vec<Slot>,
    by_title: Vec<Slot>,
    /// Oldest first.
    subfolders: Vec<Slot>,
}

impl Entry {
    pub fn new(id: String, title: &str, media_type: u64, now: DateTime<Utc>) -> Self {
        Self {
            id,
            title: title.to_owned(),
            media_type,
            base: MAIN_BASE,
            parent: None,
            added_at: now,
            bytes: Arc::default(),
            removed: false,
            by_age: Vec::new(),
            by_title: Vec::new(),
            subfolders: Vec::new(),
        }
    }

    pub fn is_folder(&self) -> bool {
        self.media_type == media::FOLDER
    }
}

pub struct Library {
    pub bases: Vec<Base>,
    pub titles: Titles,
    entries: Vec<Entry>,
    by_id: HashMap<String, Slot>,
}

impl Index<Slot> for Library {
    type Output = Entry;

    fn index(&self, slot: Slot) -> &Entry {
        &self.entries[slot]
    }
}

impl Library {
    pub fn new(now: DateTime<Utc>) -> Self {
        let mut library = Self {
            bases: Vec::new(),
            titles: Titles::new(),
            entries: Vec::new(),
            by_id: HashMap::new(),
        };
        library.add_base(BASE_ID, BASE_NAME, now);
        library
    }

    pub fn add_base(&mut self, id: &str, name: &str, now: DateTime<Utc>) {
        // A root has an id that a client can only learn from `current_path`.
        let mut root = Entry::new(self.next_folder_number(), name, media::FOLDER, now);
        root.base = self.bases.len();
        let root = self.register(root);
        self.bases.push(Base {
            id: id.to_owned(),
            name: name.to_owned(),
            root,
            deleted: false,
            files: Vec::new(),
            reported_count: 0,
        });
    }

    pub fn delete_base(&mut self, id: &str) {
        let base = self.bases.iter_mut().find(|base| base.id == id);
        base.unwrap_or_else(|| panic!("no base {id}")).deleted = true;
    }

    pub fn add_folder(&mut self, parent: Slot, name: &str, now: DateTime<Utc>) -> Slot {
        let id = format!("folder_{}", self.next_folder_number());
        let folder = self.register(Entry::new(id, name, media::FOLDER, now));
        self.attach(folder, parent);
        folder
    }

    pub fn add_file(&mut self, folder: Slot, file: Entry) {
        let file = self.register(file);
        self.titles.add(file, &self.entries[file].title);
        self.attach(file, folder);
    }

    pub fn move_file(&mut self, file: Slot, folder: Slot) {
        self.detach(file);
        self.attach(file, folder);
    }

    pub fn remove(&mut self, slot: Slot) {
        while let Some(&child) = self[slot].by_age.last() {
            self.remove(child);
        }
        self.detach(slot);
        self.entries[slot].removed = true;
    }

    pub fn find(&self, id: &str) -> Option<Slot> {
        self.by_id.get(id).copied().filter(|&at| !self[at].removed)
    }

    /// The entries of a folder with this title, in the order added.
    pub fn named(&self, folder: Slot, title: &str) -> impl Iterator<Item = Slot> {
        let sorted = &self[folder].by_title;
        let first = sorted.partition_point(|&at| self[at].title.as_str() < title);
        let rest = sorted[first..].iter().copied();
        rest.take_while(move |&at| self[at].title == title)
    }

    /// The part of an oldest-first list that was there at `cutoff`.
    pub fn until<'a>(&self, slots: &'a [Slot], cutoff: DateTime<Utc>) -> &'a [Slot] {
        &slots[..slots.partition_point(|&at| self[at].added_at <= cutoff)]
    }

    /// How many files and how many folders a folder directly held at `cutoff`.
    pub fn census(&self, folder: Slot, cutoff: DateTime<Utc>) -> (usize, usize) {
        let all = self.until(&self[folder].by_age, cutoff).len();
        let folders = self.until(&self[folder].subfolders, cutoff).len();
        (all - folders, folders)
    }

    /// A folder's entries as of `cutoff`, with `guests` from elsewhere sorted in.
    pub fn listing(
        &self,
        folder: Slot,
        guests: &[Slot],
        order: Order,
        cutoff: DateTime<Utc>,
    ) -> Vec<Slot> {
        let shown = self.until(&self[folder].by_age, cutoff);
        let mut slots;
        match order {
            Order::NewestFirst => {
                slots = shown.to_vec();
                for &guest in guests {
                    slots.insert(self.place_by_age(&slots, guest), guest);
                }
                slots.reverse();
            }
            Order::ByTitle => {
                slots = self[folder].by_title.clone();
                if shown.len() < slots.len() {
                    slots.retain(|&at| self[at].added_at <= cutoff);
                }
                for &guest in guests {
                    slots.insert(self.place_by_title(&slots, guest), guest);
                }
            }
        }
        slots
    }

    /// The entries from the root down to `slot`, both included.
    pub fn lineage(&self, slot: Slot) -> Vec<Slot> {
        let mut slots: Vec<_> = std::iter::successors(Some(slot), |&at| self[at].parent).collect();
        slots.reverse();
        slots
    }

    fn next_folder_number(&self) -> String {
        format!("73{:014}", self.entries.len())
    }

    fn register(&mut self, entry: Entry) -> Slot {
        let slot = self.entries.len();
        self.by_id.insert(entry.id.clone(), slot);
        self.entries.push(entry);
        slot
    }

    fn attach(&mut self, slot: Slot, parent: Slot) {
        let base = self[parent].base;
        self.entries[slot].base = base;
        self.entries[slot].parent = Some(parent);
        let (by_age, by_title, among_kind) = self.places(slot, parent);
        self.entries[parent].by_age.insert(by_age, slot);
        self.entries[parent].by_title.insert(by_title, slot);
        if self[slot].is_folder() {
            self.entries[parent].subfolders.insert(among_kind, slot);
        } else {
            self.bases[base].files.insert(among_kind, slot);
        }
    }

    fn detach(&mut self, slot: Slot) {
        let parent = self[slot].parent.expect("a root stays where it is");
        let base = self[parent].base;
        let (by_age, by_title, among_kind) = self.places(slot, parent);
        self.entries[parent].by_age.remove(by_age);
        self.entries[parent].by_title.remove(by_title);
        if self[slot].is_folder() {
            self.entries[parent].subfolders.remove(among_kind);
        } else {
            self.bases[base].files.remove(among_kind);
        }
    }

    /// Where an entry belongs in each of the three lists that hold it.
    fn places(&self, slot: Slot, parent: Slot) -> (usize, usize, usize) {
        let parent = &self[parent];
        let kind = if self[slot].is_folder() {
            &parent.subfolders
        } else {
            &self.bases[parent.base].files
        };
        (
            self.place_by_age(&parent.by_age, slot),
            self.place_by_title(&parent.by_title, slot),
            self.place_by_age(kind, slot),
        )
    }

    fn place_by_age(&self, sorted: &[Slot], slot: Slot) -> usize {
        sorted.partition_point(|&at| (self[at].added_at, at) < (self[slot].added_at, slot))
    }

    fn place_by_title(&self, sorted: &[Slot], slot: Slot) -> usize {
        sorted.partition_point(|&at| (&self[at].title, at) < (&self[slot].title, slot))
    }
}

/// The main base as a person sees it, by path.
impl Library {
    pub fn at_path(&self, path: &str) -> Option<Slot> {
        let root = self.bases[MAIN_BASE].root;
        path.split('/').try_fold(root, |folder, name| self.named(folder, name).next())
    }

    /// Makes the folders above a path's last name, and returns the innermost with that name.
    pub fn make_parents<'a>(&mut self, path: &'a str, now: DateTime<Utc>) -> (Slot, &'a str) {
        let (parents, name) = path.rsplit_once('/').unwrap_or(("", path));
        let mut folder = self.bases[MAIN_BASE].root;
        for part in parents.split('/').filter(|part| !part.is_empty()) {
            let existing = self.named(folder, part).find(|&at| self[at].is_folder());
            folder = existing.unwrap_or_else(|| self.add_folder(folder, part, now));
        }
        (folder, name)
    }

    pub fn stored_files(&self) -> Vec<StoredFile> {
        let files = self.contents().filter(|&at| !self[at].is_folder());
        let stored = files.map(|at| StoredFile {
            path: self.path(at),
            bytes: self[at].bytes.to_vec(),
            added_at: self[at].added_at,
        });
        stored.collect()
    }

    pub fn folder_paths(&self) -> Vec<String> {
        let folders = self.contents().filter(|&at| self[at].is_folder());
        folders.map(|at| self.path(at)).collect()
    }

    fn contents(&self) -> impl Iterator<Item = Slot> {
        (0..self.entries.len()).filter(|&at| {
            let entry = &self[at];
            entry.base == MAIN_BASE && entry.parent.is_some() && !entry.removed
        })
    }

    fn path(&self, slot: Slot) -> String {
        let below_root = self.lineage(slot).into_iter().skip(1);
        let titles: Vec<_> = below_root.map(|at| self[at].title.as_str()).collect();
        titles.join("/")
    }
}
