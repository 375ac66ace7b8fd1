//! An emulator of Tencent IMA's OpenAPI, its COS upload and its signed downloads.
//!
//! It refuses whatever the API's reference does not promise to accept, and has a switch in
//! [`Options`] wherever reports of the real service disagree or are missing. It shares no code
//! with kbmail, so that one mistake cannot be made on both sides and go unnoticed.

mod bases;
pub mod cos;
mod download;
mod fields;
mod library;
mod media;
mod meter;
mod options;
mod reads;
mod reply;
mod server;
mod service;
mod titles;
mod writes;

use std::fmt;
use std::sync::Arc;

use chrono::{DateTime, Utc};
use parking_lot::{Mutex, MutexGuard};

pub use library::StoredFile;
pub use options::{Fault, Matching, Moves, Options, Order, Probe, RepeatedAdd};
pub use server::Server;
use service::Service;

pub const CLIENT_ID: &str = "emulated-client-id";
pub const API_KEY: &str = "emulated-api-key";
pub const BASE_ID: &str = "a2JtYWlsIGVtdWxhdG9yIG1haW4gYmFzZSD7777__gE=";
pub const BASE_NAME: &str = "协作知识库";

/// One account on the service. Clones share it.
#[derive(Clone)]
pub struct Emulator {
    service: Arc<Mutex<Service>>,
    clock: Arc<dyn Fn() -> DateTime<Utc> + Send + Sync>,
}

impl fmt::Debug for Emulator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Emulator").finish_non_exhaustive()
    }
}

impl Emulator {
    pub fn new(options: Options) -> Self {
        Self::with_clock(options, Utc::now)
    }

    /// Lags, throttles, quota days and the lifetimes of signatures all follow `clock`.
    pub fn with_clock(
        options: Options,
        clock: impl Fn() -> DateTime<Utc> + Send + Sync + 'static,
    ) -> Self {
        Self {
            service: Arc::new(Mutex::new(Service::new(options, clock()))),
            clock: Arc::new(clock),
        }
    }

    /// Answers one request without a socket. `None` is a dropped connection.
    pub fn handle(&self, request: http::Request<Vec<u8>>) -> Option<http::Response<Vec<u8>>> {
        self.service().handle(&request)
    }

    /// Listens on a free loopback port until the server is dropped.
    pub fn serve(&self) -> Server {
        Server::start(self.clone())
    }

    pub fn configure(&self, change: impl FnOnce(&mut Options)) {
        change(&mut self.service().options);
    }

    /// Queues a fault for an API action, `cos_put` or `download`. Each fault strikes one request.
    pub fn fail_next(&self, action: &str, fault: Fault) {
        self.service().queue_fault(action, fault);
    }

    /// Issues a new key, which expires the old one.
    pub fn set_api_key(&self, key: &str) {
        self.service().api_key = key.to_owned();
    }

    /// Adds an empty base and returns its id. Names need not be unique.
    pub fn add_base(&self, name: &str) -> String {
        self.service().add_base(name)
    }

    pub fn delete_base(&self, id: &str) {
        self.service().library.delete_base(id);
    }

    fn service(&self) -> MutexGuard<'_, Service> {
        // Read first, so that a test's clock never runs under our lock.
        let now = (self.clock)();
        let mut service = self.service.lock();
        service.now = now;
        service
    }
}

/// What a person does in the app, in the base [`BASE_ID`]. None of it is counted or limited.
///
/// Paths look like `共享/handoffs/x.md`, and lead through the oldest of same-named folders.
impl Emulator {
    /// Adds a file and any missing folders. As in the app, a name in use makes a second entry.
    pub fn put_file(&self, path: &str, bytes: &[u8]) {
        let service = &mut *self.service();
        let (folder, name) = service.library.make_parents(path, service.now);
        // Tests plant stray files of any kind, and each needs some type to be listed with.
        let media_type = media::type_of(name).unwrap_or(media::TEXT);
        service.store_file(folder, name, media_type, bytes.into(), None);
    }

    /// Adds a folder and any missing parents. A name in use makes a second folder.
    pub fn make_folder(&self, path: &str) {
        let service = &mut *self.service();
        let (parent, name) = service.library.make_parents(path, service.now);
        service.library.add_folder(parent, name, service.now);
    }

    /// Removes a folder with all that it holds. Panics if there is none.
    pub fn remove_folder(&self, path: &str) {
        let library = &mut self.service().library;
        let folder = library.at_path(path).filter(|&at| library[at].is_folder());
        library.remove(folder.unwrap_or_else(|| panic!("no folder at {path}")));
    }

    /// Removes the oldest file at this path. Panics if there is none.
    pub fn remove_file(&self, path: &str) {
        let library = &mut self.service().library;
        let file = library.at_path(path).filter(|&at| !library[at].is_folder());
        library.remove(file.unwrap_or_else(|| panic!("no file at {path}")));
    }

    /// Every file in the order added, including those that the API does not show yet.
    pub fn files(&self) -> Vec<StoredFile> {
        self.service().library.stored_files()
    }

    /// The path of every folder in the order added, with repeats.
    pub fn folders(&self) -> Vec<String> {
        self.service().library.folder_paths()
    }
}

/// Counters. They count attempts, so a refused or dropped request is a call too.
impl Emulator {
    /// Requests for an API action, `cos_put` or `download`.
    pub fn calls(&self, action: &str) -> u32 {
        self.service().counters.of(service::known_action(action))
    }

    /// Requests to the API, leaving out uploads and downloads.
    pub fn total_calls(&self) -> u32 {
        self.service().counters.api_calls
    }

    /// Calls that met a quota or the throttle. Queued faults are not among them.
    pub fn refusals(&self) -> u32 {
        self.service().counters.refusals
    }

    /// Why each malformed request was refused. A correct client leaves this empty.
    pub fn violations(&self) -> Vec<String> {
        self.service().counters.violations.clone()
    }

    /// Clears the counters above. Spent quota stays spent.
    pub fn reset_counters(&self) {
        self.service().counters = meter::Counters::default();
    }
}
