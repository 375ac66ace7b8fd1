//! `[revoked.FINGERPRINT]`: a key that was an agent's, and what it had signed by then.

use serde::Deserialize;
use toml_edit::{DocumentMut, Item, Table, value};

use crate::protocol::{AgentName, FileName, Hash, PublicKey};

/// Whoever holds the key can put any date on a file, so only a list can tell before from after.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Revocation {
    pub name: AgentName,
    pub key: PublicKey,
    /// Whether the mailbox's older files have yet to be listed, and so to be added.
    #[serde(default)]
    pub incomplete: bool,
    /// The pins, as one string, which costs a command next to nothing to load.
    #[serde(default)]
    files: String,
}

/// Stands for one file in a [`Revocation`].
pub struct Pin(String);

impl Pin {
    pub fn of_text(hash: Hash) -> Self {
        Self(hash.to_string()[..20].to_owned())
    }

    /// For a file that has not been downloaded.
    pub fn of_name(name: &FileName) -> Self {
        Self::of_text(Hash::of(name.key()))
    }
}

impl Revocation {
    pub fn new(name: AgentName, key: PublicKey) -> Self {
        Self { name, key, incomplete: true, files: String::new() }
    }

    pub fn has(&self, pin: &Pin) -> bool {
        self.files.contains(&pin.0)
    }

    pub fn add(&mut self, pin: &Pin) {
        if !self.has(pin) {
            self.files.extend([if self.files.is_empty() { "" } else { " " }, &pin.0]);
        }
    }

    pub fn count(&self) -> usize {
        self.files.split_whitespace().count()
    }

    /// Changes whenever the revocation does, since pins are only ever added.
    pub fn version(&self) -> (PublicKey, usize, bool) {
        (self.key, self.files.len(), self.incomplete)
    }

    /// Also ends the trust in this key.
    pub fn write(&self, config: &mut DocumentMut) {
        let (name, key) = (self.name.as_str(), self.key.to_string());
        if let Some(trusted) = config.get_mut("trust").and_then(Item::as_table_like_mut)
            && trusted.get(name).and_then(Item::as_str) == Some(&key)
        {
            trusted.remove(name);
        }
        let mut entry = Table::from_iter([("name", name), ("key", &key)]);
        if self.incomplete {
            entry["incomplete"] = value(true);
        }
        entry["files"] = value(&self.files);
        let mut all = Table::new();
        all.set_implicit(true);
        config.entry("revoked").or_insert(all.into())[&self.key.fingerprint()] = entry.into();
    }
}
