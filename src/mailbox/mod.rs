//! A store together with this home's index and journal: sync, publish, query.

mod actions;
mod allowance;
mod approvals;
mod attachments;
mod dependencies;
mod doctor;
mod dossier;
mod events;
mod index;
mod journal;
mod listening;
mod offer;
mod outbox;
mod posts;
mod query;
mod reading;
mod roster;
mod runs;
mod scan;
mod scout;
mod search;
mod send;
mod setup;
mod silence;
mod status;
mod sync;
mod takeover;
mod wait;

use std::sync::{Arc, OnceLock};

use anyhow::Result;
use parking_lot::Mutex;

pub use allowance::Usage;
pub use doctor::{Finding, Verdict, examine};
pub use dossier::{Dossier, KeptSession};
pub use events::{Event, News};
pub use index::Summary;
pub use outbox::{Delivery, Sent};
pub use posts::Backlog;
pub use query::Letter;
pub use reading::{Checked, check};
pub use runs::{Progress, Report};
pub use search::Match;
pub use send::{Content, INPUT_LIMIT, NewTask};
pub use setup::{Joined, Location, Plan, set_up};
pub use status::{PAUSED, Peer, Problem, State};
pub use sync::{Effort, Follower};

use self::index::{Change, Index};
use self::journal::Journal;
use crate::board::Viewer;
use crate::clock::Clock;
use crate::home::{Config, Home};
use crate::lock::Lock;
use crate::protocol::{AgentName, Hash, Offer, SecretKey};
use crate::store::Store;
use crate::store::folder::FolderStore;
use crate::store::ima::{self, Access, ImaStore};

/// What kbmail takes from the world around it, and a test supplies instead.
#[derive(Clone)]
pub struct Environment {
    pub clock: Clock,
    pub ima: Access,
}

impl Environment {
    pub fn real() -> Self {
        Self { clock: Clock::System, ima: Access::from_environment() }
    }
}

pub struct Mailbox {
    home: Home,
    clock: Clock,
    me: AgentName,
    key: SecretKey,
    store: Box<dyn Store>,
    index: Index,
    journal: Journal,
    view: Mutex<Arc<View>>,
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
        let mut trusted = config.trust.clone();
        trusted.insert(config.name.clone(), key.public());
        let viewer = Viewer {
            me: config.name.clone(),
            trusted,
            cards: index::cards(index)?,
            delay: config.mailbox.delay(),
            accept_unsigned: config.accept_unsigned,
            approvers: config.approvers.clone(),
            journal: journal.origin.id.clone(),
        };
        let digest = Hash::of(format!("{viewer:?}")).to_string();
        Ok(Arc::new(Self { digest, config, viewer, offer: OnceLock::new() }))
    }

    /// What this agent's card should say.
    pub fn offer(&self) -> &Offer {
        self.offer.get_or_init(|| offer::offer(Some(&self.config), &self.viewer.journal))
    }
}

impl Mailbox {
    pub fn open(home: &Home, environment: &Environment) -> Result<Self> {
        let (config, key, clock) = (home.config()?, home.key()?, environment.clock);
        let journal = Journal::open(home, clock)?;
        let index = Index::open(home)?;
        let place = &config.mailbox;
        let store: Box<dyn Store> = match &place.dir {
            Some(dir) => Box::new(FolderStore::new(dir, Some(&place.id))),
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
        let mailbox = Self { home: home.clone(), clock, me, key, store, index, journal, view };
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

/// Removes an index that SQLite found damaged, so that the next command rebuilds it.
pub fn discard_index(home: &Home) {
    Index::discard(home);
}
