//! One agent's worker, on a runtime of its own, so that it moves only when it is given a turn.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use async_trait::async_trait;
use chrono::{DateTime, FixedOffset};
use kbmail::agent::Runner;
use kbmail::clock::Clock;
use kbmail::mailbox::Mailbox;
use kbmail::store::folder::{Disk, Work};
use kbmail::worker::Worker;
use parking_lot::Mutex;
use tokio::runtime::Runtime;
use tokio::sync::Notify;
use tokio::task::JoinHandle;

use super::site::{Seat, environment};

/// More steps than this in one turn mean that the worker is spinning.
const MOST_STEPS: u32 = 20_000;

/// Dropping it is a crash: nothing gets a chance to tidy up.
pub struct Machine {
    mailbox: Arc<Mailbox>,
    disk: Arc<Fuse>,
    waker: Arc<Notify>,
    worker: JoinHandle<Result<()>>,
    runtime: Runtime,
}

impl Machine {
    pub fn boot(seat: &Seat, time: DateTime<FixedOffset>, agent: Arc<dyn Runner>) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .start_paused(true)
            .build()?;
        let disk = Arc::new(Fuse(Mutex::new(MOST_STEPS)));
        let (mailbox, mut worker) = runtime.block_on(async {
            let environment = environment(Clock::starting_at(time), disk.clone());
            let mailbox = Arc::new(Mailbox::open(&seat.home, &environment)?);
            anyhow::Ok((mailbox.clone(), Worker::new(mailbox, Some(agent)).await?))
        })?;
        let waker = worker.waker();
        let worker = runtime.spawn(async move { worker.run().await });
        Ok(Self { mailbox, disk, waker, worker, runtime })
    }

    /// Moves its clock on to `time` in one jump, and lets the worker do all that is then due.
    pub fn turn(&mut self, time: DateTime<FixedOffset>) -> Result<()> {
        if self.work(time, MOST_STEPS)? {
            bail!("the worker never comes to rest");
        }
        Ok(())
    }

    /// The same, but it crashes after so many steps, or else at the end. A step is the start or the
    /// end of a file operation. Says whether the crash came before the end.
    pub fn last_turn(mut self, time: DateTime<FixedOffset>, steps: u32) -> Result<bool> {
        self.work(time, steps)
    }

    fn work(&mut self, time: DateTime<FixedOffset>, steps: u32) -> Result<bool> {
        *self.disk.0.lock() = steps;
        self.runtime.block_on(async {
            tokio::time::advance(self.mailbox.clock().until(time.to_utc())).await;
            // A paused timer fires only once every task is idle.
            tokio::time::sleep(Duration::from_millis(1)).await;
        });
        if self.worker.is_finished() {
            bail!("the worker ended: {:?}", self.runtime.block_on(&mut self.worker));
        }
        Ok(*self.disk.0.lock() == 0)
    }

    /// What its owner types. The worker publishes the outcome in its next turn.
    pub fn command<T>(&self, command: impl AsyncFnOnce(&Mailbox) -> T) -> T {
        let outcome = self.runtime.block_on(command(&self.mailbox));
        self.waker.notify_one();
        outcome
    }

    pub fn look<T>(&self, look: impl FnOnce(&Mailbox) -> T) -> T {
        let _clock = self.runtime.enter();
        look(&self.mailbox)
    }
}

/// Runs file operations at once and in order, until its steps are used up.
struct Fuse(Mutex<u32>);

impl Fuse {
    async fn step(&self) {
        let left = self.0.lock().checked_sub(1);
        match left {
            Some(left) => *self.0.lock() = left,
            None => std::future::pending().await,
        }
    }
}

#[async_trait]
impl Disk for Fuse {
    async fn run(&self, work: Work) -> io::Result<()> {
        self.step().await;
        work();
        self.step().await;
        Ok(())
    }
}
