//! An agent's card: its name and key, signed by that key.

use std::fmt;

use super::header::HeaderWriter;
use super::{AgentName, Header, Invalid, Label, PublicKey, SecretKey, Terms, invalid, plain};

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
    pub offer: Offer,
    /// Keeps two copies of one home from writing the very same card.
    pub nonce: Option<String>,
}

/// What the others need to know of an agent's settings. Its own config still decides.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize)]
pub struct Offer {
    pub roles: Vec<Label>,
    pub workspaces: Vec<Label>,
    pub approvers: Vec<AgentName>,
    /// The journal that an approver's consent to a held handoff has to name.
    #[serde(skip)]
    pub journal: Option<String>,
}

impl Offer {
    pub fn meets(&self, terms: &Terms) -> bool {
        self.roles.iter().any(|role| role.as_str() == terms.role_name())
            && terms.workspace.as_ref().is_none_or(|name| self.workspaces.contains(name))
    }
}

impl fmt::Display for Offer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let list = |kind: &str, names: &[Label]| match names {
            [] => format!("no {kind}"),
            _ => format!(
                "the {kind} {}",
                names.iter().map(Label::as_str).collect::<Vec<_>>().join(", ")
            ),
        };
        write!(f, "{} and {}", list("roles", &self.roles), list("workspaces", &self.workspaces))
    }
}

impl Card {
    pub fn file_name(&self) -> String {
        format!("{}-{}-{}.md", self.name, self.key.fingerprint(), self.seq)
    }

    /// Whether a file in `agents/` is meant as a card.
    pub fn is_file_name(name: &str) -> bool {
        Self::seq_in(name).is_some()
    }

    /// The number in a card's file name.
    pub fn seq_in(name: &str) -> Option<u32> {
        match name.strip_suffix(".md")?.split('-').collect::<Vec<_>>()[..] {
            [_, fingerprint, seq] if fingerprint.len() == 20 => seq.parse().ok(),
            _ => None,
        }
    }

    /// Whether a file of this name is this card or an earlier one, and so not worth reading.
    pub fn covers(&self, file_name: &str) -> bool {
        let name = plain(file_name);
        Self::seq_in(&name)
            .is_some_and(|seq| seq <= self.seq && Self { seq, ..self.clone() }.file_name() == name)
    }

    pub fn seal(&self, key: &SecretKey, mailbox: &str) -> String {
        let text = HeaderWriter::new()
            .word("name", &self.name)
            .list("aliases", &self.aliases)
            .word("letter", &self.letter)
            .field("key", self.key)
            .field("seq", self.seq)
            .list("roles", &self.offer.roles)
            .list("workspaces", &self.offer.workspaces)
            .list("approvers", &self.offer.approvers)
            .optional("journal", self.offer.journal.as_ref())
            .optional("nonce", self.nonce.as_ref())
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
            offer: Offer {
                roles: header.list("roles")?,
                workspaces: header.list("workspaces")?,
                approvers: header.list("approvers")?,
                journal: header.optional("journal")?,
            },
            nonce: header.optional("nonce")?,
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
