//! Carries events to their channels beside the worker's loop, which never waits for it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::channel::Channel;
use crate::lock::Lock;
use crate::mailbox::Mailbox;

const FIRST_RETRY: Duration = Duration::from_secs(2);
const LONGEST_RETRY: Duration = Duration::from_secs(300);

/// Stops when dropped. What it had not sent is in the journal for the next one.
pub struct Herald {
    wake: Arc<Notify>,
    finishing: watch::Sender<bool>,
    task: JoinSet<()>,
}

impl Herald {
    /// It does nothing until it is poked.
    pub fn start(mailbox: Arc<Mailbox>) -> Self {
        let (wake, (finishing, is_finishing)) = (Arc::new(Notify::new()), watch::channel(false));
        let rounds = Rounds {
            mailbox,
            configured: None,
            sends: JoinSet::new(),
            states: HashMap::new(),
            only_herald: None,
        };
        let mut task = JoinSet::new();
        task.spawn(rounds.run(wake.clone(), is_finishing));
        Self { wake, finishing, task }
    }

    /// Has it look for events. The store must have been read, or old files would seem new later.
    pub fn poke(&self) {
        self.wake.notify_one();
    }

    /// Sends all that can be sent now, and ends.
    pub async fn finish(&mut self) {
        self.finishing.send_replace(true);
        self.poke();
        self.task.join_next().await;
    }
}

#[derive(Default)]
struct State {
    is_sending: bool,
    failures: u32,
    retry_at: Option<Instant>,
}

struct Rounds {
    mailbox: Arc<Mailbox>,
    /// The channels as the config last had them, and whether it had any listener at all.
    configured: Option<(Vec<Channel>, bool)>,
    sends: JoinSet<(String, Result<()>)>,
    states: HashMap<String, State>,
    only_herald: Option<Lock>,
}

impl Rounds {
    async fn run(mut self, wake: Arc<Notify>, finishing: watch::Receiver<bool>) {
        wake.notified().await;
        loop {
            let is_last = *finishing.borrow();
            if let Err(error) = self.step(is_last).await {
                tracing::warn!("hooks and notices wait: {error:#}");
            }
            if is_last && self.sends.is_empty() {
                return;
            }
            let retries = self.states.values().filter_map(|state| state.retry_at);
            let retry = retries.filter(|at| *at > Instant::now()).min();
            tokio::select! {
                Some(Ok((name, outcome))) = self.sends.join_next() => self.settle(&name, outcome),
                () = wake.notified() => {}
                () = tokio::time::sleep_until(retry.unwrap_or_else(Instant::now)), if retry.is_some() => {}
            }
        }
    }

    async fn step(&mut self, is_last: bool) -> Result<()> {
        let (mailbox, view) = (self.mailbox.clone(), self.mailbox.view());
        let channels = Channel::all(&view.config);
        let configured = Some((channels.clone(), view.config.has_listeners()));
        if self.configured != configured {
            let names: Vec<_> = channels.iter().map(|channel| channel.name.as_str()).collect();
            mailbox.keep_posts_for(&names)?;
            if !view.config.has_listeners() {
                mailbox.stop_listening()?;
            }
            // The owner may have mended what failed.
            self.states.values_mut().for_each(|state| state.retry_at = None);
            self.configured = configured;
        }
        if !view.config.has_listeners() {
            return Ok(());
        }
        if self.only_herald.is_none() {
            self.only_herald = Some(Lock::acquire(&mailbox.home().notice_lock()).await?);
        }
        mailbox.collect_events().await?;
        mailbox.post_events(|news| {
            let posts = |channel: &Channel| {
                let name = channel.name.clone();
                channel.posts(news).into_iter().map(move |text| (name.clone(), text))
            };
            channels.iter().flat_map(posts).collect()
        })?;
        for channel in channels {
            let state = self.states.entry(channel.name.clone()).or_default();
            let is_resting = state.retry_at.is_some_and(|at| is_last || at > Instant::now());
            if !state.is_sending && !is_resting && !mailbox.posts(&channel.name, 1)?.is_empty() {
                state.is_sending = true;
                let mailbox = mailbox.clone();
                self.sends.spawn(async move {
                    let outcome = channel.drain(&mailbox).await;
                    (channel.name, outcome)
                });
            }
        }
        Ok(())
    }

    fn settle(&mut self, name: &str, outcome: Result<()>) {
        let state = self.states.entry(name.to_owned()).or_default();
        let Err(error) = outcome else { return *state = State::default() };
        let (cause, failures) = (format!("{error:#}"), state.failures);
        let pause = (FIRST_RETRY * (1 << failures.min(10))).min(LONGEST_RETRY);
        *state = State {
            is_sending: false,
            failures: failures + 1,
            retry_at: Some(Instant::now() + pause),
        };
        if failures == 0 {
            tracing::warn!("notices to {name} are kept for another try: {cause}");
        }
        match self.mailbox.mark_undelivered(name, &cause) {
            Ok(0) => {}
            Ok(old) => tracing::warn!("gave up {old} notices to {name} after a week: {cause}"),
            Err(error) => tracing::warn!("{error:#}"),
        }
    }
}
