//! The calls that can tell of new files without spending a listing, and the look-up of a base.

use serde_json::json;

use super::wire::{Action, Base, Item, List, MARKDOWN, NameCheck};
use super::{Client, ImaStore};
use crate::store::{Area, Entry, Error, Folder, Result};

/// IMA cuts a search at about 100 hits, and does not say so.
const MAY_BE_CUT: usize = 90;
const NAMES_A_CALL: usize = 2000;

#[derive(Debug, Default)]
pub struct Found {
    /// The hits in the mailbox's folders.
    pub entries: Vec<Entry>,
    pub elsewhere: Vec<Hit>,
    /// Whether these are all the hits there are.
    pub complete: bool,
}

/// A file in a folder that we do not know as the mailbox's.
#[derive(Debug)]
pub struct Hit {
    pub place: String,
    pub name: String,
    pub folder_id: String,
}

impl Hit {
    pub fn in_folder(&self, folder: &Folder) -> Entry {
        Entry {
            place: Some(self.place.clone()),
            ..super::unlocated(folder.clone(), self.name.clone())
        }
    }
}

impl ImaStore {
    /// How many files the base says it has.
    pub async fn count(&self) -> Result<i64> {
        let is_ours = |base: &Base| base.id == self.base.id;
        let mut bases = self.client.bases(Action::SearchBases, &self.base.name, is_ours).await?;
        if !bases.iter().any(is_ours) {
            // The base may have been renamed.
            bases = self.client.bases(Action::SearchBases, "", is_ours).await?;
        }
        let count = bases.into_iter().find(is_ours).and_then(|base| base.content_count);
        count.ok_or_else(|| Error::Refused("IMA gives no file count for the knowledge base".into()))
    }

    /// Those of `names` that the folder has, as entries without a place.
    pub async fn check_names(&self, folder: &Folder, names: &[String]) -> Result<Vec<Entry>> {
        let mut found = Vec::new();
        for names in names.chunks(NAMES_A_CALL) {
            let params: Vec<_> =
                names.iter().map(|name| json!({"name": name, "media_type": MARKDOWN})).collect();
            let request = json!({
                "knowledge_base_id": self.base.id,
                "folder_id": folder.id,
                "params": params,
            });
            let checked: List<NameCheck> = self.in_folder(Action::CheckNames, request).await?;
            let present = checked.items.into_iter().filter(|check| check.is_repeated);
            found.extend(present.map(|check| super::unlocated(folder.clone(), check.name)));
        }
        Ok(found)
    }

    /// Searches the titles of the whole base.
    pub async fn search(&self, query: &str) -> Result<Found> {
        let items = self.search_items(query).await?;
        let mut folders = self.known_folders()?;
        folders.retain(|folder| folder.shelf.area() != Area::Other);
        let mut found = Found { complete: items.len() < MAY_BE_CUT, ..Found::default() };
        for item in items.into_iter().filter(|item| !item.is_folder()) {
            match folders.iter().find(|folder| folder.id == item.parent_folder_id) {
                Some(folder) => found.entries.push(super::entry(folder, item)),
                None => found.elsewhere.push(Hit {
                    place: item.media_id,
                    name: item.title,
                    folder_id: item.parent_folder_id,
                }),
            }
        }
        Ok(found)
    }

    pub(super) async fn search_items(&self, query: &str) -> Result<Vec<Item>> {
        let request = json!({"knowledge_base_id": self.base.id, "query": query, "cursor": ""});
        Ok(self.client.call::<List<Item>>(Action::Search, request).await?.items)
    }

    pub async fn is_writable(&self) -> Result<bool> {
        let is_ours = |base: &Base| base.id == self.base.id;
        Ok(self.client.bases(Action::WritableBases, "", is_ours).await?.iter().any(is_ours))
    }
}

impl Client {
    /// The one base that has this id or name.
    pub(super) async fn find_base(&self, wanted: &str) -> Result<Base> {
        let mut bases = self.all_bases(wanted).await?;
        let known =
            bases.iter().map(|base| format!("\n  {} ({})", base.name, base.id)).collect::<String>();
        bases.retain(|base| base.id == wanted || base.name == wanted);
        let cause = match bases.len() {
            1 => return Ok(bases.remove(0)),
            0 => no_such_base(wanted),
            _ => format!("several knowledge bases are named `{wanted}`"),
        };
        Err(Error::NeedsOwner(match known.is_empty() {
            true => format!("{cause}; create one in the IMA app, and give its name"),
            false => format!("{cause}; give the name or id of one of these:{known}"),
        }))
    }

    /// Stops early at a base with this id.
    pub(super) async fn all_bases(&self, id: &str) -> Result<Vec<Base>> {
        self.bases(Action::SearchBases, "", |base| base.id == id).await
    }

    /// Pages through the account's bases until one is `enough`.
    async fn bases(
        &self,
        action: Action,
        query: &str,
        enough: impl Fn(&Base) -> bool,
    ) -> Result<Vec<Base>> {
        const MAX_PAGES: usize = 50;
        let (mut bases, mut cursor) = (Vec::new(), String::new());
        for _ in 0..MAX_PAGES {
            let request = match action {
                Action::SearchBases => json!({"query": query, "cursor": cursor, "limit": 20}),
                _ => json!({"cursor": cursor, "limit": 50}),
            };
            let page: List<Base> = self.call(action, request).await?;
            let next = page.next().filter(|_| !page.items.iter().any(&enough));
            bases.extend(page.items);
            match next {
                Some(next) => cursor = next,
                None => break,
            }
        }
        Ok(bases)
    }
}

pub(super) fn no_such_base(wanted: &str) -> String {
    match wanted.bytes().all(|b| b.is_ascii_digit()) {
        true => format!("{wanted} is the number in the base's web address, which is not its id"),
        false => format!("this account has no knowledge base `{wanted}`"),
    }
}
