//! File names: `{task}-{round}-{sender}-{status}.md`, and everything else a folder collects.

use std::fmt;
use std::num::NonZeroU8;
use std::str::FromStr;

use super::{AgentName, Invalid, Round, Status, TaskId, invalid};

/// Follows a message's stem in the names of its attachments.
pub(super) const ATTACHMENT_MARK: &str = ".att-";

/// Endings under which editors save Markdown, longest first.
const ENDINGS: [&str; 5] = [".markdown", ".md.txt", ".md.md", ".txt", ".md"];

/// The name of a message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FileName {
    pub task: TaskId,
    pub round: Round,
    pub sender: AgentName,
    pub status: Status,
    /// Makes a `running` file the round's progress note of this number.
    pub note: Option<NonZeroU8>,
}

impl FileName {
    pub fn new(task: TaskId, round: Round, sender: AgentName, status: Status) -> Self {
        Self { task, round, sender, status, note: None }
    }

    pub fn stem(&self) -> String {
        let round = self.round.number();
        let note = self.note.map(|number| format!(".n{number}")).unwrap_or_default();
        format!("{}{note}-{round:02}-{}-{}", self.task, self.sender, self.status)
    }

    /// The spelling under which names compare and are signed.
    pub fn key(&self) -> String {
        self.to_string().to_lowercase()
    }

    fn from_stem(stem: &str) -> Result<Self, Invalid> {
        let mut parts = stem.rsplitn(4, '-');
        let mut part = || parts.next().ok_or_else(misnamed);
        let (status, sender, round, task) = (part()?, part()?, part()?, part()?);
        let explained = |cause: Invalid| invalid!("{}: {cause}", misnamed());
        let status = status.parse().map_err(explained)?;
        let noted = split_note(task).filter(|_| status == Status::Running);
        Ok(Self {
            status,
            sender: sender.parse().map_err(explained)?,
            round: round.parse().map_err(explained)?,
            task: noted.map_or(task, |(task, _)| task).parse()?,
            note: noted.map(|(_, number)| number),
        })
    }
}

/// Takes `.n3` off the end of a task's id.
pub(super) fn split_note(task: &str) -> Option<(&str, NonZeroU8)> {
    let (task, mark) = task.rsplit_once('.')?;
    Some((task, mark.strip_prefix(['n', 'N'])?.parse().ok()?))
}

fn misnamed() -> Invalid {
    invalid!("its name must read TASK-ROUND-SENDER-STATUS.md, as in 20260630-A3-01-daji-pending.md")
}

impl FromStr for FileName {
    type Err = Invalid;

    fn from_str(name: &str) -> Result<Self, Invalid> {
        match Kind::of(name) {
            Kind::Message(name) => Ok(name),
            Kind::Copy(original) => Err(invalid!(
                "it is named like a conflict copy of {original}, and copies never run; rename it \
                 if it is the one you mean"
            )),
            Kind::Misnamed(cause) => Err(cause),
            Kind::Attachment(_) | Kind::Unrelated => Err(misnamed()),
        }
    }
}

impl fmt::Display for FileName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.md", self.stem())
    }
}

/// What a file among the mail is, going by its name alone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Kind {
    Message(FileName),
    /// A file that travels with the message of this name.
    Attachment(FileName),
    /// What a sync tool or a file manager makes of a message: `x (1).md`, `x - 副本.md`.
    Copy(FileName),
    /// Markdown that someone probably meant as mail.
    Misnamed(Invalid),
    /// Temporary files, and documents that are not ours to judge.
    Unrelated,
}

impl Kind {
    pub fn of(name: &str) -> Self {
        let name = untwinned(name);
        let lower = name.to_ascii_lowercase();
        if name.starts_with(['.', '~']) || lower == "readme.md" {
            return Self::Unrelated;
        }
        if let Some(end) = lower.find(ATTACHMENT_MARK) {
            return FileName::from_stem(&name[..end]).map_or(Self::Unrelated, Self::Attachment);
        }
        let Some(ending) = ENDINGS.iter().find(|&ending| lower.ends_with(ending)) else {
            return match FileName::from_stem(&name) {
                Ok(_) => Self::Misnamed(invalid!("its name lacks the ending .md; rename it")),
                Err(_) => Self::Unrelated,
            };
        };
        let stem = &name[..name.len() - ending.len()];
        match (FileName::from_stem(stem), ending) {
            (Ok(name), _) => Self::Message(name),
            (Err(cause), ending) => match original_of(stem) {
                Some(original) => Self::Copy(original),
                None if *ending == ".txt" => Self::Unrelated,
                None => Self::Misnamed(cause),
            },
        }
    }
}

/// The spelling under which the names of any two files compare.
pub fn plain(name: &str) -> String {
    match Kind::of(name) {
        Kind::Message(name) => name.key(),
        _ => untwinned(name).to_lowercase(),
    }
}

/// Every tool marks a copy by adding to the stem, so the original is a prefix of it.
fn original_of(stem: &str) -> Option<FileName> {
    stem.char_indices()
        .rev()
        .filter(|&(_, c)| !c.is_ascii_alphabetic())
        .find_map(|(end, _)| FileName::from_stem(&stem[..end]).ok())
}

/// The name without the suffix that a second file under one name is given: `~` and eight hex
/// digits by us in a directory, `_` and a timestamp by IMA.
pub fn untwinned(name: &str) -> String {
    let (stem, ending) = name.split_at(name.rfind('.').unwrap_or(name.len()));
    let strip = |mark: char, lengths: &[usize], is_digit: fn(&u8) -> bool| {
        let (original, suffix) = stem.rsplit_once(mark)?;
        (lengths.contains(&suffix.len()) && suffix.as_bytes().iter().all(is_digit))
            .then_some(original)
    };
    let stem = strip('~', &[8], u8::is_ascii_hexdigit)
        .or_else(|| strip('_', &[12, 14], u8::is_ascii_digit))
        .unwrap_or(stem);
    format!("{stem}{ending}")
}

#[cfg(test)]
mod tests {
    use super::*;

    const STEM: &str = "20260630-A3-01-daji-pending";

    fn original() -> FileName {
        format!("{STEM}.md").parse().unwrap()
    }

    #[test]
    fn a_name_is_read_from_the_right() {
        let name = original();
        assert_eq!(name.task.to_string(), "20260630-A3");
        assert_eq!((name.round, name.status), (Round::FIRST, Status::Pending));
        assert_eq!(name.sender.as_str(), "daji");
    }

    #[test]
    fn a_note_belongs_to_its_task() {
        let name: FileName = "v1.2.n3-02-hermes-running.md".parse().unwrap();
        assert_eq!((&*name.task.key(), name.note), ("v1.2", NonZeroU8::new(3)));
        assert_eq!(name.to_string(), "v1.2.n3-02-hermes-running.md");
        assert!("v1.n3".parse::<TaskId>().is_err());
    }

    #[test]
    fn other_spellings_are_the_same_name() {
        for name in [
            "20260630-a3-1-Daji-PENDING.MD",
            "20260630-A3-01-daji-待处理.md",
            "20260630-A3-01-daji-pending.md.txt",
            "20260630-A3-01-daji-pending_260630090000.md",
            "20260630-A3-01-daji-pending~0a1b2c3d.md",
        ] {
            assert_eq!(Kind::of(name), Kind::Message(original()), "{name}");
        }
    }

    #[test]
    fn copies_are_recognised() {
        for suffix in [
            ".sync-conflict-20260630-090000-ABCDEFG",
            " (1)",
            "(1)",
            " - 副本",
            " - Copy (2)",
            "-DESKTOP-1A2B3C",
            "-冲突-daji_Win10",
            " (daji's conflicted copy 2026-06-30)",
        ] {
            let name = format!("{STEM}{suffix}.md");
            assert_eq!(Kind::of(&name), Kind::Copy(original()), "{name}");
        }
    }

    #[test]
    fn temporary_files_and_documents_are_unrelated() {
        for name in ["~syncthing~x.tmp", ".x.md.swp", "~$x.md", "a.pdf", "a.txt"] {
            assert_eq!(Kind::of(name), Kind::Unrelated, "{name}");
        }
    }

    #[test]
    fn ids_follow_the_rules_of_windows_everywhere() {
        for id in ["", "a:b", "CON", "nul.x", "com1", "a.", "../a", r"a\b", "a\x1b", "a.att"] {
            assert!(id.parse::<TaskId>().is_err(), "{id:?}");
        }
        for id in ["console", "周报 第3期", "v1.2-fix"] {
            assert!(id.parse::<TaskId>().is_ok(), "{id:?}");
        }
    }
}
