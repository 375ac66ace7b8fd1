//! An agent's card: its name and key, signed by that key.

use super::header::HeaderWriter;
use super::{AgentName, Header, Invalid, PublicKey, SecretKey, invalid};

/// A card shows that its writer holds the key, and nothing more; `trust` ties the key to a name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Card {
    pub name: AgentName,
    pub aliases: Vec<AgentName>,
    /// Sets this agent's generated task ids apart from the others'.
    pub letter: String,
    pub key: PublicKey,
    /// Of the cards for one name and key, the highest stands.
    pub seq: u32,
}

impl Card {
    pub fn file_name(&self) -> String {
        format!("{}-{}-{}.md", self.name, self.key.fingerprint(), self.seq)
    }

    /// Whether a file in `agents/` is meant as a card.
    pub fn is_file_name(name: &str) -> bool {
        let parts: Vec<_> = name.strip_suffix(".md").unwrap_or_default().split('-').collect();
        matches!(parts[..], [_, fingerprint, seq] if fingerprint.len() == 20 && seq.parse::<u32>().is_ok())
    }

    pub fn seal(&self, key: &SecretKey, mailbox: &str) -> String {
        let text = HeaderWriter::new()
            .word("name", &self.name)
            .list("aliases", &self.aliases)
            .word("letter", &self.letter)
            .field("key", self.key)
            .field("seq", self.seq)
            .with_body(&format!("# {}\nFingerprint: {}", self.name, self.key.fingerprint()));
        key.sign(mailbox, &self.file_name(), &text)
    }

    /// Reads a card that [`Card::verify`] accepted earlier.
    pub fn parse(text: &str) -> Result<Self, Invalid> {
        let (header, _) = Header::split(text)?;
        Ok(Self {
            name: header.required("name")?,
            aliases: header.list("aliases")?,
            letter: header.required("letter")?,
            key: header.required("key")?,
            seq: header.required("seq")?,
        })
    }

    pub fn verify(mailbox: &str, text: &str) -> Result<Self, Invalid> {
        let card = Self::parse(text)?;
        match card.key.signed(mailbox, &card.file_name(), text) {
            true => Ok(card),
            false => Err(invalid!(
                "this card was not signed by its own key for this mailbox; `kbmail init` on that \
                 machine writes a good one"
            )),
        }
    }
}
