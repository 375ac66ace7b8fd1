//! A store together with this home's index and journal: sync, publish, query.

mod actions;
mod allowance;
mod approvals;
mod archiving;
mod attachments;
mod chart;
mod dependencies;
mod digests;
mod doctor;
mod dossier;
mod events;
mod graph;
mod index;
mod journal;
mod listening;
mod memory;
mod moving;
mod offer;
mod outbox;
mod posts;
mod private;
mod query;
mod reading;
mod repair;
mod revocation;
mod roster;
mod runs;
mod scan;
mod scout;
mod search;
mod send;
mod setup;
mod silence;
mod spend;
mod status;
mod sync;
mod takeover;
mod twin;
mod wait;

use std::sync::atomic::AtomicU64;
use std::sync::{Arc, OnceLock};

use anyhow::Result;
use parking_lot::Mutex;

pub use allowance::{Standstill, Usage};
pub use archiving::Archivist;
pub use chart::{Position, Stage};
pub use digests::{Filing, is_digest};
pub use doctor::{Finding, Verdict, examine};
pub use dossier::{Dossier, KeptSession};
pub use events::{Event, News};
pub use graph::Node;
pub use index::Summary;
pub use memory::{Catalogue, Listed, Need, NewMemory, Recalled, Remembered};
pub use moving::{export_key, import_key};
pub use outbox::{Delivery, Sent};
pub use posts::Backlog;
pub use private::{PRIVATE_LIMIT, PrivateFile};
pub use query::Letter;
pub use reading::{Checked, check};
pub use repair::{check_journal, discard_index};
pub use runs::{Progress, Report};
pub use search::Match;
pub use send::{Content, INPUT_LIMIT, NewTask};
pub use setup::{Joined, Location, Plan, set_up};
pub use spend::{RecentSpend, Spend};
pub use status::{PAUSED, Peer, Problem, State};
pub use sync::{Effort, Follower};

use self::index::{Change, Index};
use self::journal::Journal;
use crate::board::Viewer;
use crate::clock::Clock;
use crate::database::is_corrupt;
use crate::home::{Config, Home, Revocation};
use crate::lock::Lock;
use crate::protocol::{AgentName, Hash, Offer, PublicKey, SecretKey};
use crate::store::Store;
use crate::store::folder::{Disk, FolderStore, Threads};
use crate::store::ima::{self, Access, ImaStore};

/// What kbmail takes from the world around it, and a test supplies instead.
#[derive(Clone)]
pub struct Environment {
    pub clock: Clock,
    pub ima: Access,
    pub disk: Arc<dyn Disk>,
}

impl Environment {
    pub fn real() -> Self {
        Self { clock: Clock::System, ima: Access::from_environment(), disk: Arc::new(Threads) }
    }
}

pub struct Mailbox {
    home: Home,
    environment: Environment,
    clock: Clock,
    me: AgentName,
    key: SecretKey,
    store: Box<dyn Store>,
    index: Index,
    journal: Journal,
    view: Mutex<Arc<View>>,
    /// How many messages have been queued through it.
    queued: AtomicU64,
}

/// The settings in force. Another process may change them at any time.
pub struct View {
    pub config: Config,
    pub viewer: Viewer,
    /// Differs between two views that could draw a different board.
    digest: String,
    offer: OnceLock<Offer>,
}

impl View {
    fn new(
        config: Config,
        key: &SecretKey,
        journal: &Journal,
        index: &rusqlite::Connection,
    ) -> Result<Arc<Self>> {
        let is_revoked = |key: &PublicKey| config.revoked.values().any(|old| old.key == *key);
        let mut trusted = config.trust.clone();
        trusted.retain(|_, key| !is_revoked(key));
        trusted.insert(config.name.clone(), key.public());
        // A revoked card keeps its agent's name known until there is another.
        let (revoked, mut cards): (Vec<_>, Vec<_>) =
            index::cards(index)?.into_iter().partition(|card| is_revoked(&card.key));
        for old in revoked {
            if cards.iter().all(|card| card.name != old.name) {
                cards.push(old);
            }
        }
        let viewer = Viewer {
            me: config.name.clone(),
            trusted,
            cards,
            delay: config.mailbox.delay(),
            accept_unsigned: config.accept_unsigned,
            approvers: config.approvers.clone(),
            journal: journal.origin.id.clone(),
        };
        let revoked: Vec<_> = config.revoked.values().map(Revocation::version).collect();
        let digest = Hash::of(format!("{viewer:?} {revoked:?}")).to_string();
        Ok(Arc::new(Self { digest, config, viewer, offer: OnceLock::new() }))
    }

    /// What this agent's card should say.
    pub fn offer(&self) -> &Offer {
        self.offer.get_or_init(|| offer::offer(Some(&self.config), &self.viewer.journal))
    }
}

impl Mailbox {
    pub fn open(home: &Home, environment: &Environment) -> Result<Self> {
        Self::open_as_it_is(home, environment).or_else(|error| {
            if !is_corrupt(&error) {
                return Err(error);
            }
            check_journal(home)?;
            discard_index(home);
            Self::open_as_it_is(home, environment)
        })
    }

    fn open_as_it_is(home: &Home, environment: &Environment) -> Result<Self> {
        let (config, key, clock) = (home.config()?, home.key()?, environment.clock);
        let journal = Journal::open(home, clock)?;
        let index = Index::open(home)?;
        let place = &config.mailbox;
        let store: Box<dyn Store> = match &place.dir {
            Some(dir) => {
                Box::new(FolderStore::new(dir, Some(&place.id)).on(environment.disk.clone()))
            }
            None => {
                let account = ima_account(environment, &journal, config.ima.clone());
                Box::new(ImaStore::new(
                    account,
                    &place.id,
                    place.ima.as_deref().unwrap_or_default(),
                ))
            }
        };
        let me = config.name.clone();
        let view = Mutex::new(View::new(config, &key, &journal, &index.read())?);
        let (home, environment, queued) = (home.clone(), environment.clone(), AtomicU64::default());
        let mailbox =
            Self { home, environment, clock, me, key, store, index, journal, view, queued };
        mailbox.redraw_if_outdated()?;
        Ok(mailbox)
    }

    pub fn home(&self) -> &Home {
        &self.home
    }

    pub fn clock(&self) -> Clock {
        self.clock
    }

    pub fn me(&self) -> &AgentName {
        &self.me
    }

    pub fn view(&self) -> Arc<View> {
        self.view.lock().clone()
    }

    pub fn has_worker(&self) -> Result<bool> {
        Lock::is_held(&self.home.worker_lock())
    }

    /// Picks up changes to the config.
    pub fn reload(&self) -> Result<()> {
        self.reload_view(&self.index.read())?;
        self.redraw_if_outdated()
    }

    fn reload_view(&self, index: &rusqlite::Connection) -> Result<Arc<View>> {
        let view = View::new(self.home.config()?, &self.key, &self.journal, index)?;
        *self.view.lock() = view.clone();
        Ok(view)
    }

    fn redraw_if_outdated(&self) -> Result<()> {
        if self.index.is_drawn_for(&self.view())? { Ok(()) } else { self.change(|_| Ok(())) }
    }

    /// Changes the index, and redraws the tasks that the change touched.
    fn change<T>(&self, edit: impl FnOnce(&mut Change) -> Result<T>) -> Result<T> {
        let (result, redrawn) = self.index.change(self.clock.now(), |change| {
            self.note_known_texts(change.db)?;
            let result = edit(change)?;
            let mut view = self.view();
            if change.outdates(&view)? {
                view = self.reload_view(change.db)?;
            }
            Ok((result, change.redraw(&view)?))
        })?;
        if redrawn {
            self.home.reader_bell().ring();
        }
        Ok(result)
    }
}

fn ima_account(
    environment: &Environment,
    journal: &Journal,
    settings: ima::Settings,
) -> ima::Account {
    ima::Account {
        access: environment.ima.clone(),
        settings,
        clock: environment.clock,
        database: journal.database.clone(),
    }
}
