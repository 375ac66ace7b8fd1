//! Ed25519 keys, and the `sig` line that ends a signed file's header.

use std::fmt;
use std::str::FromStr;

use base64::prelude::{BASE64_STANDARD as BASE64, Engine};
use ed25519_dalek::{Signature, Signer, SigningKey, VerifyingKey};
use hmac::{Hmac, KeyInit, Mac};
use serde::Deserialize;
use sha2::Sha256;

use super::{Hash, Invalid, invalid};

const SIG: &str = "\nsig: ";
const HEADER_END: &str = "\n---\n";

/// What signing adds to a file's size.
pub(super) const SIGNATURE_BYTES: usize = SIG.len() + 88;

/// An agent's own key. It has no `Debug` or `Display`, so that it cannot reach a log.
pub struct SecretKey(SigningKey);

impl SecretKey {
    pub fn from_seed(seed: [u8; 32]) -> Self {
        Self(SigningKey::from_bytes(&seed))
    }

    pub fn from_file_text(text: &str) -> Option<Self> {
        decode(text.trim()).map(Self::from_seed)
    }

    pub fn to_file_text(&self) -> String {
        BASE64.encode(self.0.as_bytes()) + "\n"
    }

    pub fn public(&self) -> PublicKey {
        PublicKey(self.0.verifying_key().to_bytes())
    }

    /// A secret for one purpose, from which neither this key nor another purpose's can be had.
    pub fn derive(&self, purpose: &str) -> [u8; 32] {
        let mac = Hmac::<Sha256>::new_from_slice(self.0.as_bytes()).expect("any length will do");
        mac.chain_update(purpose).finalize().into_bytes().into()
    }

    /// Adds the `sig` line to a file that we composed.
    pub(super) fn sign(&self, mailbox: &str, name: &str, unsigned: &str) -> String {
        let signature = self.0.sign(payload(mailbox, name, unsigned).as_bytes());
        let line = format!("{SIG}{}{HEADER_END}", BASE64.encode(signature.to_bytes()));
        unsigned.replacen(HEADER_END, &line, 1)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct PublicKey([u8; 32]);

impl PublicKey {
    /// What two people compare before they trust each other: 80 bits of the key's hash.
    pub fn fingerprint(&self) -> String {
        Hash::of(self.0).to_string()[..20].to_owned()
    }

    /// Whether this key signed `text` under this name, for this mailbox.
    pub fn signed(&self, mailbox: &str, name: &str, text: &str) -> bool {
        let verified = || {
            let (unsigned, signature) = split_signature(text)?;
            let signature = Signature::from_bytes(&decode(signature)?);
            let key = VerifyingKey::from_bytes(&self.0).ok()?;
            key.verify_strict(payload(mailbox, name, &unsigned).as_bytes(), &signature).ok()
        };
        verified().is_some()
    }
}

/// Whether the file claims a signature, good or bad.
pub fn is_signed(text: &str) -> bool {
    text.split_once(HEADER_END).is_some_and(|(header, _)| header.contains(SIG))
}

/// The signature has to be the header's last line, spelt our way. Were it free to move, anyone
/// could make a second valid file with another hash, and have a finished task run again.
fn split_signature(text: &str) -> Option<(String, &str)> {
    let (header, body) = text.split_once(HEADER_END)?;
    let (fields, signature) = header.rsplit_once(SIG)?;
    Some((format!("{fields}{HEADER_END}{body}"), signature))
}

fn payload(mailbox: &str, name: &str, unsigned: &str) -> String {
    format!("kbmail 1\n{mailbox}\n{}\n{unsigned}", name.to_lowercase())
}

fn decode<const N: usize>(text: &str) -> Option<[u8; N]> {
    BASE64.decode(text).ok()?.try_into().ok()
}

impl FromStr for PublicKey {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        decode(text)
            .map(Self)
            .ok_or_else(|| invalid!("that is not a public key; `kbmail trust NAME` records one"))
    }
}

impl TryFrom<String> for PublicKey {
    type Error = Invalid;

    fn try_from(text: String) -> Result<Self, Invalid> {
        text.parse()
    }
}

impl fmt::Display for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&BASE64.encode(self.0))
    }
}
