//! Identifiers that are valid by construction.

use std::fmt;
use std::str::FromStr;

use chrono::NaiveDate;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::name::{ATTACHMENT_MARK, split_note};
use super::{Invalid, invalid};

/// A task's id. It keeps its spelling and compares without regard to case.
#[derive(Clone, Debug, Serialize)]
#[serde(transparent)]
pub struct TaskId(String);

impl TaskId {
    const MAX_BYTES: usize = 80;

    /// The spelling under which ids compare.
    pub fn key(&self) -> String {
        self.0.to_lowercase()
    }

    /// The id of an agent's `count`th task of the day.
    pub fn generated(date: NaiveDate, letter: &str, count: u32) -> Result<Self, Invalid> {
        format!("{}-{letter}{count}", date.format("%Y%m%d")).parse()
    }

    /// The date that it starts with, as generated ids and most chosen ones do.
    pub fn date(&self) -> Option<NaiveDate> {
        let number: u32 = self.0.get(..8)?.parse().ok()?;
        NaiveDate::from_ymd_opt((number / 10_000) as i32, number / 100 % 100, number % 100)
    }
}

impl PartialEq for TaskId {
    fn eq(&self, other: &Self) -> bool {
        self.key() == other.key()
    }
}

impl Eq for TaskId {}

impl FromStr for TaskId {
    type Err = Invalid;

    fn from_str(id: &str) -> Result<Self, Invalid> {
        check_portable(id, Self::MAX_BYTES)
            .map_err(|cause| invalid!("the task id `{id}` {cause}; choose another"))?;
        // In a file's name, a hyphen follows the id.
        if id.starts_with(['.', '~'])
            || (id.to_lowercase() + "-").contains(ATTACHMENT_MARK)
            || split_note(id).is_some()
        {
            return Err(invalid!(
                "the task id `{id}` looks like a temporary file, a note or an attachment; choose \
                 another"
            ));
        }
        Ok(Self(id.to_owned()))
    }
}

impl fmt::Display for TaskId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Applies Windows' naming rules on every system, since any file may end up there.
pub(super) fn check_portable(name: &str, max_bytes: usize) -> Result<(), String> {
    if name.is_empty() {
        return Err("is empty".into());
    }
    if name.len() > max_bytes {
        return Err(format!("is longer than {max_bytes} bytes"));
    }
    if let Some(bad) = name.chars().find(|&c| is_forbidden(c)) {
        return Err(format!("holds {bad:?}, which Windows forbids in a file name"));
    }
    if name.ends_with(['.', ' ']) || name.starts_with(' ') {
        return Err("starts with a space or ends with a dot or space, which Windows drops".into());
    }
    if is_device(name) {
        return Err("is a device name on Windows".into());
    }
    Ok(())
}

pub(super) fn is_forbidden(c: char) -> bool {
    c.is_control() || r#"<>:"/\|?*"#.contains(c)
}

pub(super) fn is_device(name: &str) -> bool {
    let stem = name.split('.').next().unwrap_or(name).trim_end();
    let stem = stem.to_ascii_uppercase();
    let port = stem.strip_prefix("COM").or(stem.strip_prefix("LPT"));
    matches!(&*stem, "CON" | "PRN" | "AUX" | "NUL" | "CONIN$" | "CONOUT$")
        || port.is_some_and(|n| n.chars().count() == 1 && n.chars().all(char::is_numeric))
}

/// An agent's name, in lower case. It holds no hyphen, so a file name can be read from the right.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct AgentName(String);

impl AgentName {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for AgentName {
    type Err = Invalid;

    fn from_str(typed: &str) -> Result<Self, Invalid> {
        let name = typed.trim_start_matches(['@', '＠']).to_lowercase();
        let allowed = |c: char| c.is_alphanumeric() || c == '_';
        if name.is_empty() || name.len() > 32 || !name.chars().all(allowed) {
            return Err(invalid!(
                "`{typed}` is not an agent name; use letters, digits and `_`, at most 32 bytes"
            ));
        }
        Ok(Self(name))
    }
}

impl TryFrom<String> for AgentName {
    type Error = Invalid;

    fn try_from(name: String) -> Result<Self, Invalid> {
        name.parse()
    }
}

impl fmt::Display for AgentName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The name of a role or a workspace, in lower case. It picks among what an owner offers, and is
/// never a path.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Label(String);

impl Label {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for Label {
    type Err = Invalid;

    fn from_str(typed: &str) -> Result<Self, Invalid> {
        let allowed = |c: char| c.is_alphanumeric() || matches!(c, '_' | '-');
        if typed.is_empty() || typed.len() > 32 || !typed.chars().all(allowed) {
            return Err(invalid!(
                "`{typed}` is not the name of a role or workspace; use letters, digits, `-` and \
                 `_`, at most 32 bytes"
            ));
        }
        Ok(Self(typed.to_lowercase()))
    }
}

impl TryFrom<String> for Label {
    type Error = Invalid;

    fn try_from(name: String) -> Result<Self, Invalid> {
        name.parse()
    }
}

impl std::borrow::Borrow<str> for Label {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A round's number, from 1 to 999.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Round(u16);

impl Round {
    pub const FIRST: Self = Self(1);
    const LAST: u16 = 999;

    pub fn next(self) -> Option<Self> {
        (self.0 < Self::LAST).then(|| Self(self.0 + 1))
    }

    pub fn number(self) -> u16 {
        self.0
    }
}

impl FromStr for Round {
    type Err = Invalid;

    fn from_str(digits: &str) -> Result<Self, Invalid> {
        match digits.parse() {
            Ok(number @ 1..=Self::LAST) if !digits.starts_with('+') => Ok(Self(number)),
            _ => Err(invalid!("the round `{digits}` is not a number from 1 to 999")),
        }
    }
}

impl fmt::Display for Round {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A SHA-256 digest, written as `sha256sum` writes it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Hash([u8; 32]);

impl Hash {
    pub fn of(bytes: impl AsRef<[u8]>) -> Self {
        Self(Sha256::digest(bytes).into())
    }

    /// The first eight digits: enough to keep file names apart, never to trust.
    pub fn short(&self) -> String {
        hex::encode(&self.0[..4])
    }
}

impl FromStr for Hash {
    type Err = Invalid;

    fn from_str(digits: &str) -> Result<Self, Invalid> {
        hex::FromHex::from_hex(digits)
            .map(Self)
            .map_err(|_| invalid!("`{digits}` is not a SHA-256 hash"))
    }
}

impl fmt::Display for Hash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}
