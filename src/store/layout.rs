//! The mailbox's folders, and the files that `init` lays down in them.

use include_dir::{Dir, include_dir};
use serde::{Deserialize, Serialize};

use crate::protocol::Status;

static SHARED: Dir = include_dir!("$CARGO_MANIFEST_DIR/kb-layout/shared");

/// The spelling of the mailbox's top folder.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Language {
    #[default]
    En,
    Zh,
}

impl Language {
    pub const ALL: [Self; 2] = [Self::En, Self::Zh];

    pub fn top_folder(self) -> &'static str {
        match self {
            Self::En => "shared",
            Self::Zh => "共享",
        }
    }

    pub fn is_top_folder(name: &str) -> bool {
        Self::of_top_folder(name).is_some()
    }

    pub fn of_top_folder(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|language| language.top_folder().eq_ignore_ascii_case(name))
    }

    pub fn private_folder(self, agent: &str) -> String {
        match self {
            Self::En => format!("{agent}-private"),
            Self::Zh => format!("{agent}私域"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Area {
    /// The top folder itself.
    Top,
    Agents,
    Handoffs,
    Reports,
    Tasks,
    Archive,
    /// Templates, hidden folders, and whatever else people keep in the top folder.
    Other,
}

impl Area {
    /// The areas that a sync reads.
    pub const READ: [Self; 6] =
        [Self::Agents, Self::Handoffs, Self::Reports, Self::Tasks, Self::Top, Self::Archive];

    /// Where a new file with this status goes.
    pub fn of(status: Status) -> Self {
        match status {
            Status::Pending | Status::Ping => Self::Handoffs,
            Status::Archived => Self::Archive,
            status if status.is_report() => Self::Reports,
            _ => Self::Tasks,
        }
    }

    fn folder_name(self) -> &'static str {
        match self {
            Self::Top => "",
            Self::Agents => "agents",
            Self::Handoffs => "handoffs",
            Self::Reports => "reports",
            Self::Tasks => "tasks",
            Self::Archive => "archive",
            Self::Other => "templates",
        }
    }
}

/// A folder's path below the top folder, such as `archive/2026-06`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Shelf(String);

impl Shelf {
    pub fn new(path: impl Into<String>) -> Self {
        Self(path.into())
    }

    /// The shelves that every mailbox has below its top folder.
    pub fn standard() -> impl Iterator<Item = Self> {
        SHARED.dirs().map(|dir| Self::new(dir.path().to_string_lossy()))
    }

    /// No sync reads it, since it may be large and no task waits for it.
    pub fn memory() -> Self {
        Self::new("memory")
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn area(&self) -> Area {
        // Sync tools keep old versions and unfinished transfers in such folders.
        if self.0.split('/').any(|folder| folder.starts_with(['.', '~', '@', '#', '$'])) {
            return Area::Other;
        }
        let first = self.0.split('/').next().unwrap_or_default();
        let area =
            Area::READ.into_iter().find(|area| area.folder_name().eq_ignore_ascii_case(first));
        area.unwrap_or(Area::Other)
    }

    /// The path of a file or folder on this shelf.
    pub fn path_of(&self, name: &str) -> String {
        if self.0.is_empty() { name.to_owned() } else { format!("{}/{name}", self.0) }
    }

    /// The shelf that holds this one, and this one's name in it.
    pub fn split(&self) -> Option<(Self, &str)> {
        let (parent, name) = self.0.rsplit_once('/').unwrap_or(("", &self.0));
        (!name.is_empty()).then(|| (Self::new(parent), name))
    }
}

impl From<Area> for Shelf {
    fn from(area: Area) -> Self {
        Self::new(area.folder_name())
    }
}

/// The files of a new mailbox, apart from its marker.
pub fn skeleton() -> Vec<(Shelf, String, &'static [u8])> {
    let templates: [(_, &[u8]); 2] = [
        ("handoff.md", include_bytes!("../../templates/handoff.md")),
        ("report.md", include_bytes!("../../templates/report.md")),
    ];
    let top = SHARED
        .files()
        .map(|file| (Area::Top.into(), file.path().display().to_string(), file.contents()));
    top.chain(templates.map(|(name, bytes)| (Area::Other.into(), name.to_owned(), bytes))).collect()
}
