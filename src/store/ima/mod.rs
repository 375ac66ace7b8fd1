//! A Tencent IMA knowledge base as a store.

mod access;
mod client;
mod cos;
mod folders;
mod ledger;
mod private;
mod probes;
mod transport;
mod upload;
mod wire;

use std::sync::Arc;

use async_trait::async_trait;
use backon::{ConstantBuilder, Retryable};
use chrono::{DateTime, Utc};
use http::Request;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::json;

pub use access::{Access, CREDENTIAL_VARIABLES, Credentials};
pub use ledger::{Ledger, Quota, Usage};
pub use probes::{Found, Hit};
pub use transport::Transport;

use self::client::Client;
use self::wire::{Action, Base, Item, MediaInfo, Moves};
use super::{
    Area, Backend, Entry, Error, Folder, Language, Layout, Page, PutMode, Result, Shelf, Store,
    Stored,
};
use crate::clock::Clock;
use crate::database::Database;
use crate::network;

/// The largest Markdown file that IMA takes.
pub const FILE_LIMIT: u64 = 10_000_000;

/// The `[ima]` table of the config. The limits are this home's share of a day, and the defaults
/// let two machines use one account.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub prefix: String,
    pub listings: u32,
    pub downloads: u32,
    pub searches: u32,
    pub calls: u32,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            prefix: access::PREFIX.to_owned(),
            listings: 48,
            downloads: 15,
            searches: 240,
            calls: 2400,
        }
    }
}

/// What a store needs from the home that it works for.
pub struct Account {
    pub access: Access,
    pub settings: Settings,
    pub clock: Clock,
    /// Keeps the ledger, the folders' ids and the steps of unfinished uploads.
    pub database: Arc<Database>,
}

pub struct ImaStore {
    client: Client,
    base: Base,

    /// How to spell a top folder that has to be created.
    language: Language,
    /// What `lay_out` saw in the top folder, so that the listing which follows it is free.
    top_files: Mutex<Option<Vec<Entry>>>,
}

impl ImaStore {
    /// Makes no call.
    pub fn new(account: Account, base_id: &str, base_name: &str) -> Self {
        let Account { access, settings, clock, database } = account;
        let ledger = Ledger { database, clock, settings, pace: access.pace };
        let base = Base { id: base_id.to_owned(), name: base_name.to_owned(), content_count: None };
        Self {
            client: Client { access, ledger },
            base,

            language: Language::default(),
            top_files: Mutex::default(),
        }
    }

    /// Looks a base up by its id or name.
    pub async fn find(account: Account, base: &str, language: Language) -> Result<Self> {
        let store = Self::new(account, "", "");
        store.ledger().resume()?;
        Ok(Self { base: store.client.find_base(base.trim()).await?, language, ..store })
    }

    pub fn base_id(&self) -> &str {
        &self.base.id
    }

    pub fn base_name(&self) -> &str {
        &self.base.name
    }

    /// Unlike a look-up for `init`, its failure names none of the account's other bases.
    pub async fn confirm_base(&self) -> Result<()> {
        let bases = self.client.all_bases(&self.base.id).await?;
        match bases.iter().any(|base| base.id == self.base.id) {
            true => Ok(()),
            false => Err(Error::NeedsOwner(format!(
                "{}; `kbmail init` with the base's name finds the id",
                probes::no_such_base(&self.base.id)
            ))),
        }
    }

    pub fn ledger(&self) -> &Ledger {
        &self.client.ledger
    }

    pub fn access(&self) -> &Access {
        &self.client.access
    }

    fn database(&self) -> &Database {
        &self.client.ledger.database
    }

    fn now(&self) -> DateTime<Utc> {
        self.client.ledger.clock.now()
    }

    /// An exchange with the object store, which costs no quota and is safe to repeat.
    async fn transfer(
        &self,
        request: impl Fn() -> Result<Request<Vec<u8>>>,
        limit: u64,
    ) -> Result<Vec<u8>> {
        let exchange = || async {
            let response = self.client.access.transport.send(request()?, limit).await?;
            let refusal = format!(
                "IMA's file server answered HTTP {}; kbmail will try again",
                response.status()
            );
            match response.status() {
                status if status.is_success() => Ok(response.into_body()),
                status if status.is_server_error() => Err(Error::Unavailable(refusal)),
                _ => Err(Error::File(refusal)),
            }
        };
        let pauses = ConstantBuilder::new().with_delay(self.client.access.pace).with_max_times(2);
        exchange
            .retry(pauses)
            .when(|error| matches!(error, Error::Offline(_) | Error::Unavailable(_)))
            .await
    }
}

fn entry(folder: &Folder, item: Item) -> Entry {
    Entry { place: Some(item.media_id), ..unlocated(folder.clone(), item.title) }
}

fn unlocated(folder: Folder, name: String) -> Entry {
    Entry { place: None, folder, name, stamp: String::new() }
}

#[async_trait]
impl Store for ImaStore {
    async fn lay_out(&self) -> Result<Layout> {
        self.create_layout().await
    }

    async fn folders(&self) -> Result<Vec<Folder>> {
        if self.known_folders()?.is_empty() {
            self.survey().await?;
        }
        let mut folders: Vec<_> = self.known_folders()?.into_iter().collect();
        folders.retain(|folder| folder.shelf.area() != Area::Other);
        if folders.is_empty() { Err(folders::top_is_gone()) } else { Ok(folders) }
    }

    async fn list(&self, folder: &Folder, cursor: Option<&str>) -> Result<Page> {
        let seen = self.top_files.lock().take_if(|_| folder.shelf.area() == Area::Top);
        match seen {
            Some(mut entries) => {
                entries.retain(|entry| entry.folder == *folder);
                Ok(Page { entries, ..Page::default() })
            }
            None => Ok(self.list_folder(folder, cursor).await?.0),
        }
    }

    async fn get(&self, place: &str, limit: u64) -> Result<Vec<u8>> {
        // The fault may be this file's alone, and must not hold the others back.
        let this_file = |error| match error {
            Error::Unavailable(cause) => Error::File(cause),
            error => error,
        };
        let info = self.client.call(Action::MediaInfo, json!({"media_id": place})).await;
        let info: MediaInfo = info.map_err(|failure| this_file(failure.into()))?;
        let unusable =
            || Error::File("IMA gave no usable download link for it; run `kbmail doctor`".into());
        let link = info.url_info.ok_or_else(unusable)?;
        let url = access::secure(&link.url, "a download link").map_err(|_| unusable())?;
        let from_loopback =
            url::Url::parse(&self.access().address).is_ok_and(|ima| network::is_loopback(&ima));
        if network::is_loopback(&url) && !from_loopback {
            return Err(unusable());
        }
        let request = || {
            let request =
                link.headers.iter().fold(Request::get(&link.url), |request, (name, value)| {
                    request.header(name, value)
                });
            request.body(Vec::new()).map_err(|_| unusable())
        };
        // The download is paid for by now, so a failure here must not be repeated without end.
        self.transfer(request, limit).await.map_err(|error| match error {
            Error::Offline(cause) => Error::File(cause),
            error => this_file(error),
        })
    }

    async fn put(&self, shelf: &Shelf, name: &str, bytes: &[u8], _: PutMode) -> Result<Stored> {
        self.top_files.lock().take();
        let folder = self.upload(shelf, name, bytes).await?;
        // The id that the upload was given may not be the one under which it can be read.
        Ok(Stored { entry: unlocated(folder, name.to_owned()), mode: PutMode::Durable })
    }

    async fn relocate(&self, entries: &[Entry], shelf: &Shelf) -> Result<Vec<(String, Entry)>> {
        let folder = self.folder_for(shelf).await?;
        let located: Vec<_> =
            entries.iter().filter_map(|entry| Some((entry.place.clone()?, entry))).collect();
        let mut moved = Vec::new();
        for batch in located.chunks(10) {
            let request = json!({
                "src_knowledge_base_id": self.base.id,
                "dst_knowledge_base_id": self.base.id,
                "dst_folder_id": folder.id,
                "infos": batch.iter().map(|(place, _)| json!({"media_id": place})).collect::<Vec<_>>(),
            });
            // The action is undocumented, and nothing depends on it.
            let Ok(Moves { move_results }) = self.client.call(Action::Move, request).await else {
                break;
            };
            let succeeded = |place: &str| {
                move_results.get(place).is_some_and(|result| result.ret_code.unwrap_or(0) == 0)
            };
            let arrived = batch.iter().filter(|(place, _)| succeeded(place));
            moved.extend(arrived.map(|(place, entry)| {
                (place.clone(), Entry { folder: folder.clone(), ..(*entry).clone() })
            }));
        }
        Ok(moved)
    }

    fn backend(&self) -> Backend<'_> {
        Backend::Ima(self)
    }
}
