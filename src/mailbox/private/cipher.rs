//! age encryption to a key that is derived from the agent's own, so that there is one to keep.

use age::pq::Identity;
use anyhow::{Result, anyhow};
use bech32::{Bech32, Hrp};

use crate::protocol::{SecretKey, decode, normalise};

/// Of the post-quantum kind, since what is stored on IMA stays there for good.
///
/// The public half is never published. So a file that decrypts was also written by this agent.
pub struct Cipher(Identity);

impl Cipher {
    pub fn new(key: &SecretKey) -> Result<Self> {
        // The age library takes a key only as text.
        let prefix = Hrp::parse("age-secret-key-pq-")?;
        let text = bech32::encode_upper::<Bech32>(prefix, &key.derive("kbmail age identity"))?;
        text.parse().map(Self).map_err(|cause| anyhow!("no age key could be derived: {cause}"))
    }

    /// In age's ASCII armour, since IMA takes only text of ours.
    pub fn encrypt(&self, plain: &[u8]) -> Result<String> {
        Ok(age::encrypt_and_armor(&self.0.to_public(), plain)?)
    }

    /// `None` for what is damaged, unfinished or another key's.
    pub fn decrypt(&self, stored: &[u8]) -> Option<Vec<u8>> {
        let decrypt = |bytes: &[u8]| age::decrypt(&self.0, bytes).ok();
        decrypt(stored).or_else(|| decrypt(normalise(&decode(stored)).as_bytes()))
    }
}
