//! The switches: one for each point on which the real service's behaviour is uncertain.

use std::time::Duration;

#[derive(Clone, Debug)]
pub struct Options {
    /// Decides ids and the order of search results. Read once, when the emulator is made.
    pub seed: u64,
    /// How long a new file or folder is missing from listings, search, name check and count.
    pub visible_after: Duration,
    /// How long `get_media_info` answers 220030 for a new file.
    pub readable_after: Duration,
    /// How `search_knowledge_base` and its `content_count` behave.
    pub count: Probe,
    /// How `check_repeated_names` behaves.
    pub names: Probe,
    /// How `search_knowledge` behaves.
    pub search: Probe,
    /// Whether `content_count` includes files inside folders. Folders themselves never count.
    pub count_includes_folders: bool,
    /// The order of a listing, in which files and folders are mixed.
    pub order: Order,
    /// Whether the root's listing also shows the twenty newest files of its subfolders.
    pub root_lists_subfolder_files: bool,
    /// How many of a query's words a title must hold.
    pub search_matches: Matching,
    /// Whether a name in use is stored as `name_YYMMDDHHmmss.md`.
    pub suffix_duplicates: bool,
    /// What a second `add_knowledge` with the same `media_id` does.
    pub repeated_add: RepeatedAdd,
    /// Whether a file gets a new id when added, after which its upload's id names nothing.
    pub listing_changes_media_id: bool,
    /// What `move_knowledge` does.
    pub moves: Moves,
    /// The base's "view and export" setting. Without it `get_media_info` answers 220030.
    pub export_allowed: bool,
    /// Whether `get_media_info` succeeds with a null `url_info`.
    pub omit_url_info: bool,
    /// Whether the account is a plain member: no base is addable, and writes answer 110030.
    pub read_only: bool,
    /// Whether replies say `retcode` and `errmsg`, and bases `id` and `name`.
    pub legacy_envelope: bool,
    /// Whether an unknown request field is refused instead of ignored.
    pub reject_unknown_fields: bool,
    /// The HTTP status that comes with 200001.
    pub throttle_status: u16,
    /// API calls in any 60 seconds, then 200001.
    pub calls_per_minute: Option<u32>,
    /// `get_knowledge_list` calls a day, then 220021.
    pub listings_per_day: Option<u32>,
    /// `get_media_info` calls a day, then 220021.
    pub downloads_per_day: Option<u32>,
    /// `search_knowledge` calls a day, then 220021.
    pub searches_per_day: Option<u32>,
    /// API calls a day, writes included, then 200005.
    pub calls_per_day: Option<u32>,
    /// Quotas reset at midnight in the zone this many hours east of UTC.
    pub quota_reset_offset_hours: i32,
    /// How long a request over a socket takes, in real time.
    pub latency: Duration,
    /// `add_knowledge` answers 110020 for content that holds this.
    pub banned_word: Option<String>,
    /// Whether every connection is dropped.
    pub offline: bool,
}

impl Default for Options {
    /// A well-behaved service: no lag, no quotas and no throttle.
    fn default() -> Self {
        Self {
            seed: 0,
            visible_after: Duration::ZERO,
            readable_after: Duration::ZERO,
            count: Probe::Fresh,
            names: Probe::Fresh,
            search: Probe::Fresh,
            count_includes_folders: true,
            order: Order::NewestFirst,
            root_lists_subfolder_files: false,
            search_matches: Matching::AllWords,
            suffix_duplicates: false,
            repeated_add: RepeatedAdd::Duplicates,
            listing_changes_media_id: false,
            moves: Moves::Work,
            export_allowed: true,
            omit_url_info: false,
            read_only: false,
            legacy_envelope: false,
            reject_unknown_fields: false,
            throttle_status: 403,
            calls_per_minute: None,
            listings_per_day: None,
            downloads_per_day: None,
            searches_per_day: None,
            calls_per_day: None,
            quota_reset_offset_hours: 8,
            latency: Duration::ZERO,
            banned_word: None,
            offline: false,
        }
    }
}

impl Options {
    /// The lag and the limits that public clients report.
    pub fn reported() -> Self {
        Self {
            visible_after: Duration::from_secs(5),
            calls_per_minute: Some(50),
            listings_per_day: Some(100),
            downloads_per_day: Some(30),
            calls_per_day: Some(5_000),
            ..Self::default()
        }
    }
}

/// The behaviour of an action that a client might use to notice new files cheaply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Probe {
    /// Sees a file as soon as a listing does.
    Fresh,
    /// Sees a file after this long, or after `visible_after` if that is longer.
    Lagging(Duration),
    /// The count stays where it was last reported, no name is repeated, a search has no hits.
    Frozen,
    /// Answers 220021 after this many calls a day.
    Capped(u32),
    /// Answers HTTP 502.
    Failing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    NewestFirst,
    ByTitle,
}

/// Words are runs of letters and digits, matched as substrings of the title in either case.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Matching {
    AllWords,
    AnyWord,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RepeatedAdd {
    /// Makes another entry.
    Duplicates,
    /// Succeeds and changes nothing.
    Ignored,
    /// Answers 220001.
    Refused,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Moves {
    Work,
    /// Answers code 0 with no results.
    DoNothing,
    /// Answers HTTP 404.
    Missing,
}

/// A failure of one request. Only `DropReply` lets it take effect or spend quota.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// An API error with its usual HTTP status. Uploads and downloads have no codes, and get 503.
    Code(i64),
    /// A gateway's error page, which is not JSON.
    Http(u16),
    DropRequest,
    DropReply,
}
