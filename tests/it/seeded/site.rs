//! The folders of a team whose members have joined one mailbox and trust each other.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use kbmail::clock::Clock;
use kbmail::home::Home;
use kbmail::mailbox::{self, Effort, Environment, Location, Mailbox, Plan};
use kbmail::protocol::{AgentName, Marker, SecretKey};
use kbmail::store::Language;
use kbmail::store::folder::{Disk, Threads};
use kbmail::store::ima::{Access, Transport};
use tempfile::TempDir;

use crate::simulation::hour;
use crate::support::files_below;

pub const MAILBOX: &str = "mseeded";
pub const NAMES: [&str; 10] =
    ["daji", "hermes", "coral", "ember", "flint", "grove", "indigo", "jade", "kelp", "lotus"];
/// How long the agents are told that a file takes. With no faults, none takes longer.
pub const DELAY: Duration = Duration::from_secs(20);
pub const TIME_LIMIT: Duration = Duration::from_secs(180);

pub fn name(agent: usize) -> AgentName {
    NAMES[agent].parse().unwrap()
}

pub struct Site {
    scratch: TempDir,
    /// The files of a team of each size, since copying them is much cheaper than joining again.
    teams: HashMap<usize, Vec<(String, Vec<u8>)>>,
}

impl Site {
    /// In memory where the system offers that, so that the workers' syncs to disk cost nothing.
    pub fn new() -> Self {
        let scratch = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap();
        Self { scratch, teams: HashMap::new() }
    }

    /// Gives each member's seat, as it was when the team had just been founded.
    pub fn seat(&mut self, size: usize) -> Vec<Seat> {
        let root = self.scratch.path().join(size.to_string());
        let seats: Vec<_> = NAMES[..size].iter().map(|name| Seat::at(&root.join(name))).collect();
        let files = self.teams.entry(size).or_insert_with(|| {
            let mut runtime = tokio::runtime::Builder::new_current_thread();
            runtime.enable_all().build().unwrap().block_on(found(&seats));
            files_below(&root)
        });
        // Even the first story gets copies, so that none depends on which came before it.
        seats.iter().for_each(Seat::clear);
        let files = files.iter().filter(|(path, _)| !path.ends_with("/key"));
        files.for_each(|(path, bytes)| save(&root.join(path), bytes));
        seats
    }
}

/// One machine's home, and its own copy of the mailbox's folder.
#[derive(Clone)]
pub struct Seat {
    pub home: Home,
    pub folder: PathBuf,
}

impl Seat {
    fn at(dir: &Path) -> Self {
        Self { home: Home::locate(Some(&dir.join("home"))).unwrap(), folder: dir.join("shared") }
    }

    /// The key stays, or the home would take itself for a copy.
    fn clear(&self) {
        fs::remove_dir_all(&self.folder).unwrap();
        for path in fs::read_dir(self.home.dir()).unwrap().map(|entry| entry.unwrap().path()) {
            if path.is_dir() {
                fs::remove_dir_all(path).unwrap();
            } else if path != self.home.key_path() {
                fs::remove_file(path).unwrap();
            }
        }
    }
}

pub fn save(path: &Path, bytes: &[u8]) {
    if fs::write(path, bytes).is_err() {
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }
}

/// The keys and the mailbox's id are fixed, because ties are settled by the files' hashes.
async fn found(seats: &[Seat]) {
    let environment = environment(Clock::starting_at(hour(-1000.0)), Arc::new(Threads));
    let marker = Marker { id: MAILBOX.into(), history: Vec::new() }.to_text();
    let mut mailboxes = Vec::new();
    for (agent, Seat { home, folder }) in seats.iter().enumerate() {
        save(&folder.join(Marker::NAME), marker.as_bytes());
        save(&home.key_path(), SecretKey::from_seed([agent as u8; 32]).to_file_text().as_bytes());
        let location = Location::Dir(folder.clone());
        let plan =
            Plan { name: name(agent), aliases: Vec::new(), location, language: Language::En };
        mailboxes.push(mailbox::set_up(home, &environment, plan).await.unwrap().mailbox);
        for (card, bytes) in files_below(&folder.join("agents")) {
            seats.iter().for_each(|other| save(&other.folder.join("agents").join(&card), &bytes));
        }
    }
    for mailbox in mailboxes {
        introduce(&mailbox, seats.len()).await;
        let home = mailbox.home().clone();
        drop(mailbox);
        // Folds each log into its database, which makes the copies small.
        for path in [home.index_path(), home.journal_path()] {
            let database = rusqlite::Connection::open(path).unwrap();
            database.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)").unwrap();
        }
    }
}

async fn introduce(mailbox: &Mailbox, size: usize) {
    let seconds = |time: Duration| toml_edit::value(format!("{}s", time.as_secs()));
    let settle_in = |config: &mut toml_edit::DocumentMut| {
        config["mailbox"]["watch"] = toml_edit::value(false);
        config["mailbox"]["delay"] = seconds(DELAY);
        config["worker"] = toml_edit::table();
        config["worker"]["time_limit"] = seconds(TIME_LIMIT);
    };
    mailbox.home().edit_config(settle_in).unwrap();
    for other in (0..size).map(name).filter(|other| other != mailbox.me()) {
        mailbox.trust(&mailbox.card_to_trust(&other, None).await.unwrap()).unwrap();
    }
    mailbox.sync(Effort::Thorough).await.unwrap();
}

pub fn environment(clock: Clock, disk: Arc<dyn Disk>) -> Environment {
    let ima = Access {
        address: "http://127.0.0.1:9".into(),
        upload_address: None,
        pace: Duration::ZERO,
        credentials: Vec::new(),
        credential_dir: None,
        transport: Arc::new(NoNetwork),
    };
    Environment { clock, ima, disk }
}

struct NoNetwork;

#[async_trait::async_trait]
impl Transport for NoNetwork {
    async fn send(
        &self,
        _: http::Request<Vec<u8>>,
        _: u64,
    ) -> kbmail::store::Result<http::Response<Vec<u8>>> {
        panic!("a mailbox in a directory called IMA")
    }
}
