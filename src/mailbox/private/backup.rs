//! Backing the private records up, and bringing them back.
//!
//! A store deletes nothing, so whole copies would grow without bound, and IMA allows too few
//! downloads to replay every change. Backup `n` therefore holds what came after backup `n` with
//! its lowest bit cleared: 13 builds on 12, 12 on 8, and 8 holds everything. A thousand backups
//! come back in at most nine downloads, and each record is stored about five times.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use anyhow::Result;
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use super::area::{name_from, original_name};
use super::cipher::Cipher;
use super::{Record, insert};
use crate::database::{Commit, Records, Statements};
use crate::lock::Lock;
use crate::mailbox::{Delivery, Mailbox};
use crate::store::{self, Backend};

/// Each upload to IMA sets the other machines looking for mail, so the work log goes in batches.
const LOG_REST: Duration = Duration::from_secs(12 * 3600);
/// Doubled by each failure in a row, since on IMA a try may cost listings.
const AFTER_FAILURE: Duration = Duration::from_secs(30);
/// How many backups may be missing from the area without hiding the later ones.
const GAPS: usize = 64;

#[derive(Serialize, Deserialize)]
struct Backup {
    number: u32,
    /// The backup that it builds on, or zero.
    after: u32,
    records: Vec<Record>,
}

#[derive(Default, Serialize, Deserialize)]
struct State {
    last: u32,
    written_at: DateTime<Utc>,
    failures: u32,
    failed_at: DateTime<Utc>,
    /// Whether the backups that were on IMA before this journal have been read.
    is_restored: bool,
}

const STATE: &str = "private backups";

impl Mailbox {
    /// For a routine sync. What stops it is logged, and tried again later.
    pub(in crate::mailbox) async fn back_up_if_due(&self) -> Result<()> {
        let waiting = "SELECT DISTINCT kind FROM private WHERE backup IS NULL";
        let waiting: Vec<String> = self.journal.database.read().column(waiting, [])?;
        if waiting.is_empty() {
            return Ok(());
        }
        let state = self.backups()?;
        let is_resting = matches!(self.store.backend(), Backend::Ima(_))
            && waiting == ["log"]
            && self.clock.since(state.written_at) < LOG_REST;
        if !is_resting
            && self.has_rested(&state)
            && let Delivery::Queued(cause) = self.back_up_now().await?
        {
            tracing::warn!("private memory is not backed up yet: {cause}");
            self.note_failure()?;
        }
        Ok(())
    }

    pub(in crate::mailbox) async fn back_up_now(&self) -> Result<Delivery> {
        match self.back_up().await {
            Ok(()) => Ok(Delivery::Published),
            Err(error) => {
                self.home.worker_bell().ring();
                Ok(Delivery::Queued(error.downcast::<store::Error>()?.to_string()))
            }
        }
    }

    async fn back_up(&self) -> Result<()> {
        // A new journal has to learn which numbers are taken.
        self.restore_private().await?;
        let _turn = Lock::acquire(&self.home.dir().join("backup.lock")).await?;
        let newest = "SELECT rowid FROM private WHERE backup IS NULL ORDER BY rowid DESC LIMIT 1";
        let newest: Option<i64> = self.journal.database.read().first(newest, [])?;
        let Some(newest) = newest else { return Ok(()) };
        let (number, cipher) = (self.backups()?.last + 1, Cipher::new(&self.key)?);
        let seal = |after: u32| {
            let records = self.records("backup IS NULL OR backup > ?", [after])?;
            cipher.encrypt(&serde_json::to_vec(&Backup { number, after, records })?)
        };
        let mut armoured = seal(number & (number - 1))?;
        if armoured.len() as u64 > self.private_room() {
            armoured = seal(number - 1)?;
        }
        self.put_in_area(&self.backup_name(number), &armoured).await?;
        self.journal.database.write(Commit::Durable, |db| {
            let done = "UPDATE private SET backup = ? WHERE backup IS NULL AND rowid <= ?";
            db.run(done, (number, newest))?;
            db.run("INSERT OR IGNORE INTO private_read VALUES (?)", [self.backup_name(number)])?;
            let state: State = db.record(STATE)?.unwrap_or_default();
            db.set_record(
                STATE,
                &State { last: number, written_at: self.clock.now(), failures: 0, ..state },
            )
        })
    }

    /// For memory, which is used whether or not all of it is back.
    pub(super) async fn restore_if_due(&self) -> Result<()> {
        if matches!(self.store.backend(), Backend::Ima(_)) && !self.has_rested(&self.backups()?) {
            return Ok(());
        }
        if let Err(error) = self.restore_private().await {
            let cause = error.downcast::<store::Error>()?;
            tracing::warn!("private memory may not all be back from its backup yet: {cause}");
            self.note_failure()?;
        }
        Ok(())
    }

    /// Reads the backups that this journal lacks. A directory may be filling up from a sync tool,
    /// so it is looked at each time. IMA is looked at once, by a journal younger than its key.
    pub(super) async fn restore_private(&self) -> Result<()> {
        let is_ima = matches!(self.store.backend(), Backend::Ima(_));
        let state = self.backups()?;
        if self.journal.origin.lost_at.is_none() || (is_ima && state.is_restored) {
            return Ok(());
        }
        let mut listing = self.list_private().await?;
        let possible = (listing.entries.len() + listing.unlisted + GAPS) as u32;
        let numbers: HashMap<_, _> = (1..=possible).map(|n| (self.backup_name(n), n)).collect();
        if listing.unlisted > 0 {
            let names: Vec<_> = numbers.keys().cloned().collect();
            listing.entries.extend(self.check_private(&names).await?);
        }
        let mut found: BTreeMap<u32, Vec<_>> = BTreeMap::new();
        for entry in listing.entries {
            if let Some(&number) = numbers.get(&original_name(&entry)) {
                found.entry(number).or_default().push(entry);
            }
        }
        let last = found.keys().copied().max().unwrap_or(0);
        let (cipher, mut backups) = (Cipher::new(&self.key)?, Vec::new());
        while let Some((number, mut entries)) = found.pop_last() {
            entries.retain(|entry| is_ima || !self.has_read_backup(&entry.name));
            let mut places: Vec<_> = entries.iter().filter_map(|it| it.place.clone()).collect();
            if is_ima && places.is_empty() {
                places = self.locate_private(&self.backup_name(number)).await?;
            }
            for place in places {
                // One that is damaged leaves the one before it, which holds all but its news.
                let Some(backup) = self.read_backup(&cipher, &place, number).await? else {
                    continue;
                };
                found.retain(|&older, _| !is_ima || older <= backup.after);
                backups.push((place, backup));
            }
        }
        if backups.is_empty() && !is_ima && last <= state.last {
            return Ok(());
        }
        self.journal.database.write(Commit::Durable, |db| {
            for (place, backup) in backups.iter().rev() {
                backup.records.iter().try_for_each(|it| insert(db, it, Some(backup.number)))?;
                let name = place.rsplit('/').next();
                db.run("INSERT OR IGNORE INTO private_read VALUES (?)", [name])?;
            }
            let state: State = db.record(STATE)?.unwrap_or_default();
            db.set_record(STATE, &State { last: state.last.max(last), is_restored: true, ..state })
        })
    }

    fn has_read_backup(&self, name: &str) -> bool {
        let read = self
            .journal
            .database
            .read()
            .exists("SELECT 1 FROM private_read WHERE name = ?", [name]);
        read.unwrap_or(false)
    }

    async fn read_backup(
        &self,
        cipher: &Cipher,
        place: &str,
        number: u32,
    ) -> Result<Option<Backup>> {
        let backup = self
            .fetch_private(place)
            .await?
            .and_then(|stored| serde_json::from_slice::<Backup>(&cipher.decrypt(&stored)?).ok());
        let backup = backup.filter(|backup| backup.number == number);
        if backup.is_none() {
            tracing::warn!("backup {number} of the private area is damaged or has not all arrived");
        }
        Ok(backup)
    }

    /// Only this agent can tell a backup's name from a file's, or put two of them in order.
    fn backup_name(&self, number: u32) -> String {
        name_from(self.key.derive(&format!("kbmail backup {number}")))
    }

    fn backups(&self) -> Result<State> {
        Ok(self.journal.database.read().record(STATE)?.unwrap_or_default())
    }

    fn has_rested(&self, state: &State) -> bool {
        self.clock.since(state.failed_at) >= AFTER_FAILURE * (1 << state.failures.min(10))
    }

    fn note_failure(&self) -> Result<()> {
        self.journal.database.write(Commit::Lazy, |db| {
            let state: State = db.record(STATE)?.unwrap_or_default();
            let (failures, failed_at) = (state.failures + 1, self.clock.now());
            db.set_record(STATE, &State { failures, failed_at, ..state })
        })
    }
}
