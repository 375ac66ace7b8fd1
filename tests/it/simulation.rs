//! Machines that run the real worker and IMA code against the emulator, on a virtual clock.
//!
//! Only the socket is left out. Tests that use this start tokio's timer paused.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use chrono::{DateTime, FixedOffset, TimeDelta, Utc};
use kbmail::agent::{Job, Outcome, Runner};
use kbmail::clock::Clock;
use kbmail::home::Home;
use kbmail::mailbox::{self, Content, Delivery, Environment, Location, Mailbox, NewTask, Plan};
use kbmail::store::folder::Threads;
use kbmail::store::ima::{Access, Credentials, Transport};
use kbmail::store::{self, Language};
use kbmail::worker::Worker;
use parking_lot::Mutex;
use tempfile::TempDir;
use tokio::sync::Notify;
use tokio::task::JoinHandle;

use crate::support::ima::{API_KEY, BASE_NAME, CLIENT_ID, Emulator, Options};

pub const fn minutes(minutes: u64) -> Duration {
    Duration::from_secs(minutes * 60)
}

/// A time in Beijing, in hours after the midnight that starts the measured day.
pub fn hour(hour: f64) -> DateTime<FixedOffset> {
    DateTime::parse_from_rfc3339("2026-06-30T00:00:00+08:00").unwrap()
        + TimeDelta::seconds((hour * 3600.0) as i64)
}

pub struct Simulation {
    pub emulator: Emulator,
    pub clock: Clock,
    seed: u64,
    scratch: TempDir,
}

impl Simulation {
    /// Starts on the evening before the measured day.
    pub fn new(options: Options) -> Self {
        let clock = Clock::starting_at(hour(-4.0));
        let seed = options.seed;
        Self {
            emulator: Emulator::with_clock(options, move || clock.now()),
            clock,
            seed,
            scratch: tempfile::tempdir().unwrap(),
        }
    }

    pub async fn until(&self, time: DateTime<FixedOffset>) {
        tokio::time::sleep(self.clock.until(time.to_utc())).await;
    }

    /// Lets time pass until something holds, and gives how long that took.
    pub async fn wait(&self, what: &str, limit: Duration, holds: impl Fn() -> bool) -> Duration {
        let started = self.clock.now();
        while !holds() {
            assert!(self.clock.since(started) < limit, "not within {limit:?}: {what}");
            tokio::time::sleep((limit / 500).max(Duration::from_secs(1))).await;
        }
        self.clock.since(started)
    }

    pub async fn join(&self, name: &str) -> Node {
        let wire = Arc::new(Wire {
            emulator: self.emulator.clone(),
            clock: self.clock,
            rng: Mutex::new(fastrand::Rng::with_seed(self.seed * 1000 + name.len() as u64)),
            log: Mutex::default(),
        });
        let credentials = Credentials {
            client_id: CLIENT_ID.into(),
            api_key: API_KEY.into(),
            source: "the test".into(),
        };
        let ima = Access {
            address: "http://127.0.0.1:9".into(),
            upload_address: Some("http://127.0.0.1:9".into()),
            pace: Access::PACE,
            credentials: vec![credentials],
            credential_dir: Some(self.scratch.path().join(format!("{name}-keys"))),
            transport: wire.clone(),
        };
        let environment = Environment { clock: self.clock, ima, disk: Arc::new(Threads) };
        let home = Home::locate(Some(&self.scratch.path().join(name))).unwrap();
        let location = Location::Ima(BASE_NAME.into());
        let plan = Plan {
            name: name.parse().unwrap(),
            aliases: Vec::new(),
            location,
            language: Language::En,
        };
        let mailbox =
            Some(Arc::new(mailbox::set_up(&home, &environment, plan).await.unwrap().mailbox));
        let agent = Arc::new(Sleeper { clock: self.clock, starts: Mutex::default() });
        Node { home, environment, mailbox, wire, agent, worker: None }
    }

    /// `daji` and `hermes`, trusting each other, with their workers running.
    pub async fn pair(&self) -> (Node, Node) {
        let mut daji = self.join("daji").await;
        tokio::time::sleep(minutes(5)).await;
        let mut hermes = self.join("hermes").await;
        tokio::time::sleep(minutes(2)).await;
        daji.trust("hermes").await;
        hermes.trust("daji").await;
        daji.start().await;
        tokio::time::sleep(minutes(1)).await;
        hermes.start().await;
        (daji, hermes)
    }

    /// When each file of this name was added.
    pub fn uploads(&self, name: &str) -> Vec<DateTime<Utc>> {
        let has_name =
            |path: &str| kbmail::protocol::untwinned(path).ends_with(&format!("/{name}"));
        self.emulator
            .files()
            .iter()
            .filter(|file| has_name(&file.path))
            .map(|file| file.added_at)
            .collect()
    }
}

pub struct Node {
    pub home: Home,
    pub environment: Environment,
    mailbox: Option<Arc<Mailbox>>,
    wire: Arc<Wire>,
    agent: Arc<Sleeper>,
    worker: Option<(JoinHandle<()>, Arc<Notify>)>,
}

impl Node {
    pub fn mailbox(&self) -> &Arc<Mailbox> {
        self.mailbox.as_ref().unwrap()
    }

    pub async fn trust(&self, name: &str) {
        let card = self.mailbox().card_to_trust(&name.parse().unwrap(), None).await.unwrap();
        self.mailbox().trust(&card).unwrap();
    }

    pub async fn start(&mut self) {
        let mut worker =
            Worker::new(self.mailbox().clone(), Some(self.agent.clone())).await.unwrap();
        let waker = worker.waker();
        self.worker = Some((tokio::spawn(async move { worker.run().await.unwrap() }), waker));
    }

    /// Stops the worker wherever it is, with no chance to tidy up.
    pub async fn kill(&mut self) {
        if let Some((worker, _)) = self.worker.take() {
            worker.abort();
            assert!(worker.await.unwrap_err().is_cancelled(), "the worker had failed");
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    }

    /// Kills the worker, lets `meddle` at the home, and opens it afresh.
    pub async fn reopen(&mut self, meddle: impl FnOnce(&Home)) {
        self.kill().await;
        self.mailbox = None;
        meddle(&self.home);
        self.mailbox = Some(Arc::new(Mailbox::open(&self.home, &self.environment).unwrap()));
    }

    /// Sends as the command does. The text is a [`job`].
    pub async fn send(&self, text: &str) -> (String, Delivery) {
        let (sent, _) = self
            .mailbox()
            .send(NewTask { content: Content::text(text), ..NewTask::default() })
            .await
            .unwrap();
        let delivery = self.mailbox().deliver(&sent).await.unwrap();
        self.worker.iter().for_each(|(_, waker)| waker.notify_one());
        (sent.task.to_string(), delivery)
    }

    /// The status of a task's verified report.
    pub fn outcome(&self, task: &str) -> Option<String> {
        Some(self.mailbox().find(task).ok()?.report()?.status().to_string())
    }

    /// What `status --json` prints.
    pub fn status(&self) -> serde_json::Value {
        serde_json::to_value(self.mailbox().state().unwrap()).unwrap()
    }

    /// When each run of the task began here.
    pub fn starts(&self, task: &str) -> Vec<DateTime<Utc>> {
        self.agent.starts.lock().iter().filter(|(id, _)| id == task).map(|&(_, at)| at).collect()
    }

    pub fn runs(&self) -> usize {
        self.agent.starts.lock().len()
    }

    /// When this machine first had the task's report.
    pub fn received(&self, task: &str) -> Option<DateTime<Utc>> {
        self.wire.log.lock().reports.get(task).copied()
    }

    /// Its calls of one action, or with `""` of all, since the counters were reset.
    pub fn calls(&self, action: &str) -> u32 {
        self.wire
            .log
            .lock()
            .calls
            .iter()
            .filter(|(name, _)| action.is_empty() || *name == action)
            .map(|(_, count)| count)
            .sum()
    }

    pub fn reset_counters(&self) {
        self.wire.log.lock().calls.clear();
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        if let Some((worker, _)) = self.worker.take() {
            assert!(std::thread::panicking() || !worker.is_finished(), "the worker failed");
            worker.abort();
        }
    }
}

/// A task that takes the simulated agent this long, and has it answer `answer` so many times.
pub fn job(takes: Duration, answer: &str, times: usize) -> String {
    format!("{} {times} {answer}", takes.as_secs())
}

struct Sleeper {
    clock: Clock,
    starts: Mutex<Vec<(String, DateTime<Utc>)>>,
}

#[async_trait]
impl Runner for Sleeper {
    async fn run(&self, job: &Job) -> anyhow::Result<Outcome> {
        self.starts.lock().push((job.task.clone(), self.clock.now()));
        let words: Vec<_> = job.brief.lines().last().unwrap().splitn(3, ' ').collect();
        tokio::time::sleep(Duration::from_secs(words[0].parse()?)).await;
        Ok(Outcome::Answer(words[2].repeat(words[1].parse()?)))
    }
}

/// Carries requests to the emulator, in the 0.3 to 1.2 s that a real call is reported to take.
struct Wire {
    emulator: Emulator,
    clock: Clock,
    rng: Mutex<fastrand::Rng>,
    log: Mutex<WireLog>,
}

#[derive(Default)]
struct WireLog {
    calls: BTreeMap<String, u32>,
    reports: BTreeMap<String, DateTime<Utc>>,
}

#[async_trait]
impl Transport for Wire {
    async fn send(
        &self,
        request: http::Request<Vec<u8>>,
        limit: u64,
    ) -> store::Result<http::Response<Vec<u8>>> {
        let each_way = Duration::from_millis(self.rng.lock().u64(150..=600));
        tokio::time::sleep(each_way).await;
        let is_download = request.method() == http::Method::GET;
        if let Some(action) = request.uri().path().strip_prefix("/openapi/wiki/v1/") {
            *self.log.lock().calls.entry(action.to_owned()).or_default() += 1;
        }
        let response = self.emulator.handle(request);
        tokio::time::sleep(each_way).await;
        let response =
            response.ok_or_else(|| store::Error::Offline("the connection broke".into()))?;
        if response.body().len() as u64 > limit {
            return Err(store::Error::TooLarge(response.body().len() as u64));
        }
        let text = String::from_utf8_lossy(response.body());
        let task = text.lines().find_map(|line| line.strip_prefix("task_id: "));
        if let Some(task) = task.filter(|_| is_download && text.contains("\nstatus: done\n")) {
            self.log.lock().reports.entry(task.to_owned()).or_insert(self.clock.now());
        }
        Ok(response)
    }
}
