//! One hook or one notice: which events it takes, and how its queue is emptied.

use anyhow::{Result, ensure};
use serde::Serialize;

use super::service::{self, Bot, Failure};
use super::text::{self, BREAK};
use crate::agent::{HOOK_LOG, run_hook};
use crate::home::{Config, EventKind, HookConfig, NoticeConfig};
use crate::mailbox::{Event, Mailbox, News};
use crate::protocol::Hash;

/// The most events that one message holds.
const BATCH: u32 = 50;

#[derive(Clone, PartialEq)]
pub struct Channel {
    /// Safe to show. A notice keeps it, and so its queue, when its address is corrected.
    pub name: String,
    target: Target,
}

#[derive(Clone, PartialEq)]
enum Target {
    Hook(HookConfig),
    Notice(NoticeConfig),
}

impl Channel {
    pub fn all(config: &Config) -> Vec<Self> {
        let hooks = config.hooks.iter().map(|hook| Self {
            name: format!("hook {}", Hash::of(format!("{:?}{}", hook.on, hook.command)).short()),
            target: Target::Hook(hook.clone()),
        });
        let notices = config.notices.iter().enumerate().map(|(at, notice)| Self {
            name: match config.notices[..at].iter().filter(|one| one.kind == notice.kind).count() {
                0 => notice.kind.to_string(),
                before => format!("{} {}", notice.kind, before + 1),
            },
            target: Target::Notice(notice.clone()),
        });
        hooks.chain(notices).collect()
    }

    /// What it is to be sent about an event, if anything.
    pub fn posts(&self, news: &News) -> Vec<String> {
        let (is_meant, kinds) = match &self.target {
            Target::Hook(hook) => (news.for_hooks, &hook.on),
            Target::Notice(notice) => (news.for_notices, &notice.on),
        };
        if is_meant && kinds.contains(&news.event.event) { self.word(&news.event) } else { vec![] }
    }

    fn word(&self, event: &Event) -> Vec<String> {
        if let Target::Notice(notice) = &self.target
            && let Some(room) = service::room(notice.kind)
        {
            let text = text::describe(event, notice.lang);
            return text::split(&text, room).into_iter().map(str::to_owned).collect();
        }
        serde_json::to_string(event).into_iter().collect()
    }

    /// Sends all that waits, in order. What fails stays in the queue.
    pub async fn drain(&self, mailbox: &Mailbox) -> Result<()> {
        match &self.target {
            Target::Hook(hook) => self.run(hook, mailbox).await,
            Target::Notice(notice) => self.push(notice, mailbox).await,
        }
    }

    /// A hook that fails is not run again, since it may have done half of its work.
    async fn run(&self, hook: &HookConfig, mailbox: &Mailbox) -> Result<()> {
        while let posts @ [post] = &mailbox.posts(&self.name, 1)?[..] {
            let trouble = match run_hook(hook, mailbox.home(), &post.text).await {
                Ok((exit, _)) if exit.success() => None,
                Ok((exit, _)) => Some(format!("it ended with {exit}; see logs/{HOOK_LOG}")),
                Err(error) => Some(format!("{error:#}")),
            };
            if let Some(trouble) = trouble {
                let program = hook.command.split_whitespace().next().unwrap_or_default();
                tracing::warn!("the hook {program} failed: {trouble}");
            }
            mailbox.mark_posted(posts)?;
        }
        Ok(())
    }

    async fn push(&self, notice: &NoticeConfig, mailbox: &Mailbox) -> Result<()> {
        let bot = Bot::new(notice)?;
        while !mailbox.posts(&self.name, 1)?.is_empty() {
            self.take_turn(notice, mailbox).await?;
            // What has piled up goes as one message, since a bot may send so few.
            let mut posts = mailbox.posts(&self.name, BATCH)?;
            let room = service::room(notice.kind).unwrap_or(0);
            let mut used = 0;
            let fitting = posts.iter().take_while(|post| {
                used += text::size(&post.text) + text::size(BREAK);
                used <= room && !post.was_refused
            });
            posts.truncate(fitting.count().max(1));
            let texts: Vec<_> = posts.iter().map(|post| post.text.as_str()).collect();
            match bot.send(&texts.join(BREAK), mailbox.clock().now()).await {
                Ok(()) => mailbox.mark_posted(&posts)?,
                Err(failure) => {
                    if matches!(failure, Failure::Refused(_)) {
                        mailbox.mark_refused(&posts)?;
                    }
                    return Err(failure.into());
                }
            }
        }
        Ok(())
    }

    async fn take_turn(&self, notice: &NoticeConfig, mailbox: &Mailbox) -> Result<()> {
        loop {
            match mailbox.book_message(&self.name, service::rate_limits(notice.kind))? {
                wait if wait.is_zero() => return Ok(()),
                wait => tokio::time::sleep(wait).await,
            }
        }
    }
}

/// How one notice took a message that was sent at once.
#[derive(Debug, Serialize)]
pub struct Trial {
    pub notice: String,
    pub error: Option<String>,
}

/// Sends `text` to every notice now, past their queues, which shows whether they are set up right.
pub async fn notify(mailbox: &Mailbox, text: &str) -> Result<Vec<Trial>> {
    let (view, now) = (mailbox.view(), mailbox.clock().now());
    ensure!(!text.trim().is_empty(), "there is no text to send; give some");
    ensure!(text.len() <= 20_000, "a notice takes up to 20,000 bytes; send longer text as a task");
    ensure!(
        !view.config.notices.is_empty(),
        "there is nowhere to send it; add a [[notices]] table with `kind` and `url` to {}",
        mailbox.home().config_path().display()
    );
    let event = mailbox.event(&format!("notify {now}"), EventKind::Alert, text);
    let mut trials = Vec::new();
    for channel in Channel::all(&view.config) {
        let Target::Notice(notice) = &channel.target else { continue };
        let sent: Result<()> = async {
            let bot = Bot::new(notice)?;
            for piece in channel.word(&event) {
                channel.take_turn(notice, mailbox).await?;
                bot.send(&piece, mailbox.clock().now()).await?;
            }
            Ok(())
        }
        .await;
        trials
            .push(Trial { notice: channel.name, error: sent.err().map(|error| error.to_string()) });
    }
    Ok(trials)
}
