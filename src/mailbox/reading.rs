//! Fetches files and judges their bytes.

use std::time::Duration;

use anyhow::Result;
use serde::Serialize;

use super::Mailbox;
use super::index::{Reading, Role};
use crate::board::Viewer;
use crate::protocol::{
    AgentName, Card, FileName, Hash, Invalid, Marker, Message, RAW_SIZE_LIMIT, Round, Status,
    TaskId, decode, normalise, plain,
};
use crate::store::{self, Area, Backend, Entry, Store};

/// History was written with no limit in mind.
const HISTORY_LIMIT: u64 = 1 << 20;
const MARKER_LIMIT: u64 = 10 << 20;

/// What `kbmail check` says of one file.
#[derive(Debug, Default, Serialize)]
pub struct Checked {
    pub file: String,
    pub ok: bool,
    pub task: Option<TaskId>,
    pub round: Option<Round>,
    pub from: Option<AgentName>,
    pub to: Option<AgentName>,
    pub status: Option<Status>,
    pub created_at: Option<String>,
    pub body: Option<String>,
    pub problems: Vec<String>,
    /// What would save tokens. It does not bear on `ok`.
    pub advice: Vec<String>,
}

/// Judges a file as a worker would, apart from its signature. With no viewer, no alias is known.
pub fn check(file_name: &str, bytes: Result<Vec<u8>, Invalid>, viewer: Option<&Viewer>) -> Checked {
    let mut checked = Checked::default();
    let parsed = file_name.parse::<FileName>().map_err(|cause| vec![cause]).and_then(|name| {
        (checked.task, checked.round) = (Some(name.task.clone()), Some(name.round));
        (checked.from, checked.status) = (Some(name.sender.clone()), Some(name.status));
        parse(&name, &normalise(&decode(&bytes.map_err(|cause| vec![cause])?)), viewer)
    });
    match parsed {
        Ok(message) => Checked {
            ok: true,
            to: message.to,
            created_at: message.created_at.map(|time| time.to_string()),
            body: Some(message.body),
            ..checked
        },
        Err(problems) => {
            Checked { problems: problems.into_iter().map(|problem| problem.0).collect(), ..checked }
        }
    }
}

fn parse(name: &FileName, text: &str, viewer: Option<&Viewer>) -> Result<Message, Vec<Invalid>> {
    let message = Message::parse(name, text)?;
    message
        .check_sender(name, |one, other| {
            viewer.is_some_and(|viewer| viewer.is_same_agent(one, other))
        })
        .map_err(|cause| vec![cause])?;
    Ok(message)
}

/// The markers among the top folder's files. Two `init`s at once can leave more than one.
pub(super) async fn markers(
    store: &dyn Store,
    top: &[Entry],
) -> Result<Vec<Result<Marker, Invalid>>> {
    let mut entries: Vec<_> =
        top.iter().filter(|entry| plain(&entry.name) == Marker::NAME).collect();
    entries.sort_by_key(|entry| (entry.name.len(), &entry.place));
    let mut markers = Vec::new();
    for place in entries.iter().filter_map(|entry| entry.place.as_ref()).take(3) {
        markers.push(Marker::parse(&normalise(&decode(&store.get(place, MARKER_LIMIT).await?))));
    }
    Ok(markers)
}

impl Mailbox {
    /// Learns which files are history. No other file may be judged before that.
    pub(super) async fn load_history(&self) -> Result<()> {
        let pinned = self.view().config.mailbox.history.clone();
        if pinned.is_none() || self.index.has_history()? {
            return Ok(());
        }
        let top = store::StoreExt::list_area(&*self.store, Area::Top).await?;
        let markers = markers(&*self.store, &top).await?;
        let Some(marker) =
            markers.into_iter().flatten().find(|marker| marker.history_hash() == pinned)
        else {
            let advice = format!(
                "{} has changed since this home joined the mailbox; restore it, or run `kbmail \
                 init` again to accept it",
                Marker::NAME
            );
            return Err(store::Error::NeedsOwner(advice).into());
        };
        self.change(|change| change.adopt_history(&marker))
    }

    /// Fails only where the whole store does. `tries` is how often this file has failed before.
    pub(super) async fn fetch(&self, entry: &Entry, tries: u32) -> Result<Reading> {
        let is_history = self.index.is_history(&entry.name)?;
        let limit = if is_history { HISTORY_LIMIT } else { RAW_SIZE_LIMIT };
        let fetched = match &entry.place {
            Some(place) => self.store.get(place, limit).await,
            None => Err(store::Error::File(
                "IMA knows its name, but no listing shows it; kbmail will look again".into(),
            )),
        };
        match fetched {
            Ok(bytes) => Ok(self.judge(entry, normalise(&decode(&bytes)), is_history)),
            Err(store::Error::TooLarge(size)) => Ok(Reading::Bad(Invalid::oversized(size).0)),
            Err(error) => self.failed_reading(error, tries),
        }
    }

    /// What a failed `get` means for its file, unless it is the whole store that failed.
    pub(super) fn failed_reading(&self, error: store::Error, tries: u32) -> Result<Reading> {
        Ok(match (error, self.store.backend()) {
            (store::Error::File(cause), _) => {
                Reading::Failed { cause, retry_in: self.retry_delay(tries) }
            }
            // A file on IMA never changes, so only `doctor` or a long wait can give it another chance.
            (store::Error::Refused(cause), Backend::Ima(_)) => {
                Reading::Failed { cause, retry_in: self.retry_delay(u32::MAX) }
            }
            (error @ (store::Error::Refused(_) | store::Error::TooLarge(_)), _) => {
                Reading::Bad(error.to_string())
            }
            (error, _) => return Err(error.into()),
        })
    }

    /// On IMA every try costs a download, so there are few, and soon far apart.
    fn retry_delay(&self, tries: u32) -> Duration {
        let seconds: &[u64] = match self.store.backend() {
            Backend::Folder(_) => &[1, 2, 5, 30],
            Backend::Ima(_) => &[15, 120, 600, 3600, 12 * 3600],
        };
        Duration::from_secs(seconds[(tries as usize).min(seconds.len() - 1)])
    }

    fn judge(&self, entry: &Entry, text: String, is_history: bool) -> Reading {
        let view = self.view();
        let judged = match Role::of(entry).0 {
            Role::Card => Card::verify(&view.config.mailbox.id, &text)
                .map(|card| Reading::Card { card, text })
                .map_err(|cause| vec![cause]),
            Role::Message => entry.name.parse().map_err(|cause| vec![cause]).and_then(|name| {
                let message = if is_history {
                    Message::parse_history(&name, &text)
                } else {
                    parse(&name, &text, Some(&view.viewer))?
                };
                Ok(Reading::Message { name, text, message: Box::new(message) })
            }),
            _ => Ok(Reading::Hashed(Hash::of(text))),
        };
        judged.unwrap_or_else(|problems| {
            Reading::Bad(
                problems.into_iter().map(|problem| problem.0).collect::<Vec<_>>().join("; and "),
            )
        })
    }
}
