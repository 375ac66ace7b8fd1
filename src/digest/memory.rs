//! What the digests so far have covered. It travels with each digest, so that a standby machine or
//! a home that lost its databases goes on from the last one that was delivered.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use chrono::{DateTime, TimeDelta, Utc};
use serde::{Deserialize, Serialize};

use crate::mailbox::Mailbox;

/// A story that comes round again after this long is told again.
const TOLD_FOR: TimeDelta = TimeDelta::days(14);
/// An item may reach its feed this long after the time that it states.
pub const LAG: TimeDelta = TimeDelta::days(1);

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Memory {
    /// Counts the digests, since two machines' clocks cannot put them in order.
    pub serial: u32,
    pub sources: BTreeMap<String, Bookmark>,
    pub told: Vec<Told>,
}

/// How far a source has been read. One that fails keeps its bookmark, and so loses nothing.
#[derive(Clone, Serialize, Deserialize)]
pub struct Bookmark {
    pub read_at: DateTime<Utc>,
    /// The marks of the items that their dates alone would let through again.
    pub seen: BTreeSet<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Told {
    pub at: DateTime<Utc>,
    /// The id of the source whose item was shown.
    #[serde(default)]
    pub source: String,
    pub title: String,
    pub links: Vec<String>,
}

impl Memory {
    /// That of the latest digest by this agent, or by the schedule's owner or standby.
    pub async fn recall(mailbox: &Mailbox) -> Result<Self> {
        let config = &mailbox.view().config.digest;
        let authors: Vec<_> = config.owner.iter().chain(&config.standby).cloned().collect();
        let files = mailbox.digest_memories(&authors).await?;
        let memories = files.iter().filter_map(|file| serde_json::from_str::<Self>(file).ok());
        let mut memory = memories.max_by_key(|memory| memory.serial).unwrap_or_default();
        memory.told.retain(|told| mailbox.clock().now() - told.at < TOLD_FOR);
        Ok(memory)
    }
}
