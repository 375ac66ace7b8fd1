//! The actions of IMA's OpenAPI, and the parts of their replies that we read.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::ledger::Quota;

pub const MARKDOWN: i64 = 7;
pub const PAGE_SIZE: u64 = 50;
const FOLDER: i64 = 99;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Action {
    SearchBases,
    WritableBases,
    List,
    Search,
    CheckNames,
    MediaInfo,
    CreateMedia,
    AddKnowledge,
    CreateFolder,
    Move,
}

impl Action {
    pub fn quota(self) -> Quota {
        match self {
            Self::SearchBases | Self::WritableBases => Quota::Counts,
            Self::List => Quota::Listings,
            Self::Search => Quota::Searches,
            Self::CheckNames => Quota::NameChecks,
            Self::MediaInfo => Quota::Downloads,
            Self::CreateMedia | Self::AddKnowledge | Self::CreateFolder | Self::Move => {
                Quota::Writes
            }
        }
    }

    /// Whether a fault is followed by another try at once. A probe is due again soon anyway, and
    /// a write that others can see might have happened.
    pub fn is_retried(self) -> bool {
        matches!(self, Self::List | Self::MediaInfo | Self::WritableBases | Self::CreateMedia)
    }
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::SearchBases => "search_knowledge_base",
            Self::WritableBases => "get_addable_knowledge_base_list",
            Self::List => "get_knowledge_list",
            Self::Search => "search_knowledge",
            Self::CheckNames => "check_repeated_names",
            Self::MediaInfo => "get_media_info",
            Self::CreateMedia => "create_media",
            Self::AddKnowledge => "add_knowledge",
            Self::CreateFolder => "create_folder",
            Self::Move => "move_knowledge",
        })
    }
}

/// Any reply that is a list, under whichever name its action gives the list.
#[derive(Deserialize)]
#[serde(bound = "T: Deserialize<'de>")]
pub struct List<T> {
    #[serde(default, deserialize_with = "or_default")]
    #[serde(
        alias = "info_list",
        alias = "knowledge_list",
        alias = "addable_knowledge_base_list",
        alias = "results"
    )]
    pub items: Vec<T>,
    is_end: Option<bool>,
    next_cursor: Option<String>,
    #[serde(default, deserialize_with = "or_default")]
    pub current_path: Vec<PathPart>,
}

impl<T> List<T> {
    /// IMA may give a cursor on the last page too.
    pub fn next(&self) -> Option<String> {
        let more = self.is_end != Some(true) && !self.items.is_empty();
        self.next_cursor.clone().filter(|cursor| more && !cursor.is_empty())
    }
}

#[derive(Clone, Debug, Deserialize)]
pub struct Base {
    #[serde(alias = "kb_id")]
    pub id: String,
    #[serde(alias = "kb_name")]
    pub name: String,
    #[serde(default, deserialize_with = "optional_number")]
    pub content_count: Option<i64>,
}

#[derive(Deserialize)]
pub struct Item {
    pub media_id: String,
    #[serde(default, deserialize_with = "or_default")]
    pub title: String,
    #[serde(default, deserialize_with = "or_default")]
    pub parent_folder_id: String,
    #[serde(default, deserialize_with = "optional_number")]
    media_type: Option<i64>,
}

impl Item {
    pub fn is_folder(&self) -> bool {
        self.media_type == Some(FOLDER)
    }
}

#[derive(Deserialize)]
pub struct PathPart {
    #[serde(default, deserialize_with = "or_default")]
    pub folder_id: String,
    #[serde(default, deserialize_with = "optional_number")]
    pub file_number: Option<i64>,
    #[serde(default, deserialize_with = "optional_number")]
    pub folder_number: Option<i64>,
}

#[derive(Deserialize)]
pub struct NameCheck {
    pub name: String,
    #[serde(default, deserialize_with = "or_default")]
    pub is_repeated: bool,
}

#[derive(Deserialize)]
pub struct MediaInfo {
    pub url_info: Option<UrlInfo>,
}

#[derive(Deserialize)]
pub struct UrlInfo {
    #[serde(default, deserialize_with = "or_default")]
    pub url: String,
    #[serde(default, deserialize_with = "or_default")]
    pub headers: BTreeMap<String, String>,
}

#[derive(Deserialize)]
pub struct NewFolder {
    pub media_id: String,
}

#[derive(Deserialize)]
pub struct NewMedia {
    pub media_id: String,
    pub cos_credential: CosCredential,
}

#[derive(Deserialize)]
pub struct CosCredential {
    pub token: String,
    pub secret_id: String,
    pub secret_key: String,
    #[serde(deserialize_with = "number")]
    pub start_time: i64,
    #[serde(deserialize_with = "number")]
    pub expired_time: i64,
    pub bucket_name: String,
    pub region: String,
    pub cos_key: String,
}

#[derive(Deserialize)]
pub struct Moves {
    #[serde(default, deserialize_with = "or_default")]
    pub move_results: BTreeMap<String, MoveResult>,
}

#[derive(Deserialize)]
pub struct MoveResult {
    #[serde(default, deserialize_with = "optional_number")]
    pub ret_code: Option<i64>,
}

/// Absent things arrive as `null`.
fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    from: D,
) -> Result<T, D::Error> {
    Ok(Option::deserialize(from)?.unwrap_or_default())
}

/// 64-bit integers arrive as strings.
fn optional_number<'de, D: Deserializer<'de>>(from: D) -> Result<Option<i64>, D::Error> {
    let value = Value::deserialize(from)?;
    Ok(value.as_i64().or_else(|| value.as_str()?.parse().ok()))
}

pub fn number<'de, D: Deserializer<'de>>(from: D) -> Result<i64, D::Error> {
    optional_number(from)?.ok_or_else(|| serde::de::Error::custom("not a number"))
}
