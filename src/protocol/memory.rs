//! A memory entry. Its name says enough to choose it by, and to see what it corrects.

use std::fmt;
use std::str::FromStr;

use chrono::{DateTime, FixedOffset};
use serde::{Deserialize, Serialize};

use super::header::HeaderWriter;
use super::ids::is_forbidden;
use super::{
    AgentName, Header, Invalid, Label, PublicKey, SecretKey, Timestamp, invalid, untwinned,
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Layer {
    /// Notes for every agent, given where they bear on a task
    #[default]
    Shared,
    /// What every agent should know of the user, given with every task
    Profile,
    /// This agent's own notes, given where they bear on a task
    Private,
    /// This agent's own rules, given with every task
    Rule,
    /// This agent's notes on one workspace
    Workspace,
    /// The work log, which archiving writes
    Log,
}

impl Layer {
    pub fn is_shared(self) -> bool {
        matches!(self, Self::Shared | Self::Profile)
    }

    /// Whether its entries apply whatever the task is about.
    pub fn is_standing(self) -> bool {
        matches!(self, Self::Profile | Self::Rule)
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Shared => "shared",
            Self::Profile => "profile",
            Self::Private => "private",
            Self::Rule => "rule",
            Self::Workspace => "workspace",
            Self::Log => "log",
        }
    }
}

/// `{date}-{about}.{author}.{layer}.{id}[.replaces-{id}|.forgets-{id}].md`. It starts with the date
/// so that the searches which find the day's mail on IMA find it too.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MemoryName {
    pub id: String,
    /// As in `20260630`.
    pub date: String,
    pub about: String,
    pub author: AgentName,
    pub layer: Layer,
    pub replaces: Option<String>,
    /// It only withdraws the entry that it replaces.
    pub forgets: bool,
}

impl MemoryName {
    pub const ID_DIGITS: usize = 12;
    /// Leaves room for the rest within the 255 bytes of a file name.
    const ABOUT_BYTES: usize = 140;

    /// The opening of `text`, as far as a file name can hold it.
    pub fn describe(text: &str) -> String {
        let words = text.split(|c: char| c.is_whitespace() || is_forbidden(c) || c == '`');
        let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
        let about = words.join(" ");
        let room = &about[..about.floor_char_boundary(Self::ABOUT_BYTES)];
        let is_mid_word = about[room.len()..].starts_with(|c: char| c.is_ascii_alphanumeric());
        let whole = room.trim_end_matches(|c: char| is_mid_word && c.is_ascii_alphanumeric());
        let about = if whole.is_empty() { room } else { whole };
        about.trim_start_matches(['#', ' ']).trim_end_matches(['.', '。', ' ']).to_owned()
    }

    fn parse(name: &str) -> Option<Self> {
        let id = |id: &str| {
            let is_id = id.len() == Self::ID_DIGITS && id.bytes().all(|b| b.is_ascii_hexdigit());
            is_id.then(|| id.to_owned())
        };
        let name = untwinned(name);
        let stem = name.strip_suffix(".md")?;
        let (front, last) = stem.rsplit_once('.')?;
        let (stem, replaces, forgets) = match last.split_once('-') {
            Some(("replaces", target)) => (front, Some(id(target)?), false),
            Some(("forgets", target)) => (front, Some(id(target)?), true),
            _ => (stem, None, false),
        };
        let mut parts = stem.rsplitn(4, '.');
        let (own, layer, author) = (parts.next()?, parts.next()?, parts.next()?);
        let (date, about) =
            parts.next()?.split_once('-').filter(|(date, _)| date.parse::<u32>().is_ok())?;
        let layer = [Layer::Shared, Layer::Profile].into_iter().find(|it| it.as_str() == layer)?;
        let (date, about) = (date.to_owned(), about.to_owned());
        Some(Self {
            id: id(own)?,
            date,
            about,
            author: author.parse().ok()?,
            layer,
            replaces,
            forgets,
        })
    }
}

impl FromStr for MemoryName {
    type Err = Invalid;

    fn from_str(name: &str) -> Result<Self, Invalid> {
        Self::parse(name).ok_or_else(|| {
            invalid!("it is not named as an entry; `kbmail memory import FILE` makes entries of it")
        })
    }
}

impl fmt::Display for MemoryName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { date, about, author, layer, id, .. } = self;
        write!(f, "{date}-{about}.{author}.{}.{id}", layer.as_str())?;
        match &self.replaces {
            Some(target) if self.forgets => write!(f, ".forgets-{target}.md"),
            Some(target) => write!(f, ".replaces-{target}.md"),
            None => f.write_str(".md"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Memory {
    #[serde(flatten)]
    pub name: MemoryName,
    pub workspace: Option<Label>,
    /// Where the fact came from: a task, a file, a person.
    pub source: String,
    pub created_at: DateTime<FixedOffset>,
    pub text: String,
}

impl Memory {
    /// In bytes. With a header, it stays within the size of a message.
    pub const TEXT_LIMIT: usize = 1500;
    const SOURCE_LIMIT: usize = 200;

    /// A source as the header can hold it.
    pub fn source_from(typed: &str) -> String {
        let source = typed.replace(|c: char| c.is_control() || c == '"', " ").replace('\\', "/");
        source[..source.floor_char_boundary(Self::SOURCE_LIMIT)].trim().to_owned()
    }

    pub fn seal(&self, key: &SecretKey, mailbox: &str) -> String {
        let text = HeaderWriter::new()
            .word("from", &self.name.author)
            .word("source", &self.source)
            .field("created_at", Timestamp::from(self.created_at))
            .with_body(&self.text);
        key.sign(mailbox, &self.name.to_string(), &text)
    }

    pub fn is_signed(name: &MemoryName, text: &str, key: &PublicKey, mailbox: &str) -> bool {
        key.signed(mailbox, &name.to_string(), text)
    }

    /// Reads a shared entry whose signature has been checked.
    pub fn parse(name: &MemoryName, text: &str) -> Result<Self, Invalid> {
        let (header, body) = Header::split(text)?;
        Ok(Self {
            name: name.clone(),
            workspace: None,
            source: header.optional("source")?.unwrap_or_default(),
            created_at: header.required("created_at")?,
            text: body.trim_end().to_owned(),
        })
    }
}
