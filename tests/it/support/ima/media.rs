//! The kinds of file that the service takes.

pub const MARKDOWN: u64 = 7;
pub const TEXT: u64 = 13;
pub const FOLDER: u64 = 99;

pub fn extension(name: &str) -> Option<&str> {
    name.rsplit_once('.').map(|(_, extension)| extension)
}

/// Archives and source files have no type.
pub fn type_of(name: &str) -> Option<u64> {
    Some(match extension(name)?.to_ascii_lowercase().as_str() {
        "pdf" => 1,
        "doc" | "docx" => 3,
        "ppt" | "pptx" => 4,
        "xls" | "xlsx" | "csv" => 5,
        "md" | "markdown" => MARKDOWN,
        "png" | "jpg" | "jpeg" | "webp" => 9,
        "txt" => TEXT,
        "mp3" | "m4a" | "wav" | "aac" => 15,
        "html" => 20,
        _ => return None,
    })
}

pub fn fits(media_type: u64, size: u64) -> bool {
    !matches!(media_type, MARKDOWN | TEXT) || size <= 10 * 1024 * 1024
}
