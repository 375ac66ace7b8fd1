//! Whose key signed a text, and what that is worth on this machine.

use anyhow::{Result, ensure};
use rusqlite::Row;

use super::places::arrival;
use crate::board::{Arrival, Proof};
use crate::home::Pin;
use crate::mailbox::View;
use crate::protocol::{FileName, Hash, PublicKey, is_signed};

/// What [`Text::of`] reads.
pub const TEXT_COLUMNS: &str = "name, text, hash, arrival, signer, rowid";

/// A row of `texts`.
pub struct Text<'a> {
    pub name: FileName,
    pub text: &'a str,
    pub hash: Hash,
    pub arrival: Arrival,
    /// The key that it was verified against before.
    pub signer: Option<&'a str>,
    pub row: i64,
}

impl<'a> Text<'a> {
    pub fn of(row: &'a Row) -> Result<Self> {
        let (text, hash) = (row.get_ref(1)?.as_str()?, row.get_ref(2)?.as_str()?.parse()?);
        // SQLite has no checksums, and `signer` would vouch for whatever the disk made of the text.
        ensure!(Hash::of(text) == hash, "a text does not match its hash");
        Ok(Self {
            name: row.get_ref(0)?.as_str()?.parse()?,
            text,
            hash,
            arrival: arrival(row.get(3)?)?,
            signer: row.get_ref(4)?.as_str_or_null()?,
            row: row.get(5)?,
        })
    }

    /// With the key, if the file is genuine.
    pub fn proof(&self, view: &View) -> (Proof, Option<PublicKey>) {
        let sender = view.viewer.resolve(&self.name.sender);
        let trusted = view.viewer.trusted.get(&sender);
        if let Some(key) = trusted.filter(|key| self.is_by(key, view)) {
            return (Proof::Signed, Some(*key));
        }
        let mut revoked = view.config.revoked.values();
        match revoked.find(|old| old.name == sender && self.is_by(&old.key, view)) {
            Some(old)
                if (old.incomplete && self.arrival != Arrival::Fresh)
                    || old.has(&Pin::of_text(self.hash))
                    || old.has(&Pin::of_name(&self.name)) =>
            {
                (Proof::Retired, Some(old.key))
            }
            Some(_) => (Proof::Revoked, None),
            None if !is_signed(self.text) => (Proof::Unsigned, None),
            None if trusted.is_none() => (Proof::UnknownKey, None),
            None => (Proof::Forged, None),
        }
    }

    pub fn is_by(&self, key: &PublicKey, view: &View) -> bool {
        match self.signer {
            Some(signer) => signer == key.to_string(),
            None => key.signed(&view.config.mailbox.id, &self.name.key(), self.text),
        }
    }
}
