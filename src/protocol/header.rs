//! The `key: value` lines between the two `---` rules.
//!
//! What we write is YAML. What people and models write often is not (`to: @hermes`,
//! `title: fix: login`, `状态：pending`), so the header is read line by line.

use std::fmt::Display;
use std::str::FromStr;

use super::{Invalid, invalid};

const SYNONYMS: [(&str, &[&str]); 6] = [
    ("task_id", &["任务id", "任务编号", "taskid"]),
    ("round", &["轮次"]),
    ("status", &["状态"]),
    ("created_at", &["创建时间", "createdat"]),
    ("from", &["发送方"]),
    ("to", &["接收方"]),
];

#[derive(Debug, Default)]
pub struct Header {
    fields: Vec<Field>,
}

#[derive(Debug)]
struct Field {
    key: String,
    value: String,
    /// The `- item` lines below the key.
    items: Vec<String>,
    /// The other indented lines below it.
    continued: Vec<String>,
}

impl Field {
    fn new(key: &str, value: String) -> Self {
        let key = canonical(key);
        // The one list that people write, as `[a, b]` if not line by line.
        match value.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
            Some(items) if key == "after" => Self {
                key,
                value: String::new(),
                items: items.split([',', '，']).map(scalar).collect(),
                continued: Vec::new(),
            },
            _ => Self { key, value, items: Vec::new(), continued: Vec::new() },
        }
    }
}

impl Header {
    /// Splits normalised text into its header and its body.
    pub fn split(text: &str) -> Result<(Self, &str), Invalid> {
        let mut lines = text.split_inclusive('\n');
        let first = lines.next().ok_or_else(|| {
            invalid!("it is empty; if it is still being written, it will be read again")
        })?;
        if !is_rule(first) {
            return Err(invalid!(
                "it has no header; start it with `---`, then task_id, round, status and \
                 created_at, then `---`"
            ));
        }
        let mut header = Self::default();
        let mut read = first.len();
        let mut margin = None;
        for line in lines {
            read += line.len();
            let content = line.trim();
            if content.is_empty() || content.starts_with('#') {
                continue;
            }
            let indent = line.len() - line.trim_start().len();
            let nested = indent > margin.get_or_insert(indent).saturating_add(1);
            if is_rule(line) && !nested {
                return Ok((header, &text[read..]));
            }
            if let (Some(item), Some(field)) =
                (content.strip_prefix("- "), header.fields.last_mut())
            {
                field.items.push(scalar(item));
            } else if let Some((key, value)) = content.split_once([':', '：']).filter(|_| !nested)
            {
                header.fields.push(Field::new(key, scalar(value)));
            } else if let Some(field) = header.fields.last_mut().filter(|_| nested) {
                field.continued.push(content.to_owned());
            }
        }
        Err(invalid!("its header never ends; close it with a `---` line"))
    }

    fn field(&self, key: &str) -> Result<Option<&Field>, Invalid> {
        let mut found = self.fields.iter().filter(|field| field.key == key);
        let first = found.next();
        if let Some(first) = first
            && found.any(|other| (&other.value, &other.items) != (&first.value, &first.items))
        {
            return Err(invalid!("the header gives `{key}` twice; keep one"));
        }
        Ok(first)
    }

    pub fn optional<T: FromStr<Err: Display>>(&self, key: &str) -> Result<Option<T>, Invalid> {
        let mut values = self.list(key)?;
        match values.len() {
            0 | 1 => Ok(values.pop()),
            _ => Err(invalid!("the header gives `{key}` several values; keep one")),
        }
    }

    pub fn required<T: FromStr<Err: Display>>(&self, key: &str) -> Result<T, Invalid> {
        self.optional(key)?.ok_or_else(|| invalid!("the header lacks `{key}`; add it"))
    }

    /// A value that may run over several lines, as one line.
    pub fn prose(&self, key: &str) -> Result<Option<String>, Invalid> {
        Ok(self.field(key)?.map(|field| {
            let is_block_mark = field.value.chars().all(|c| ">|+-".contains(c));
            let first = Some(&field.value).filter(|_| !is_block_mark);
            let lines = first.into_iter().chain(&field.continued).chain(&field.items);
            lines.map(String::as_str).collect::<Vec<_>>().join(" ")
        }))
    }

    pub fn list<T: FromStr<Err: Display>>(&self, key: &str) -> Result<Vec<T>, Invalid> {
        self.field(key)?
            .into_iter()
            .flat_map(|field| std::iter::once(&field.value).chain(&field.items))
            .filter(|value| !value.is_empty())
            .map(|value| value.parse().map_err(|cause| invalid!("`{key}`: {cause}")))
            .collect()
    }
}

fn is_rule(line: &str) -> bool {
    let line = line.trim();
    line.len() >= 3 && line.bytes().all(|b| b == b'-')
}

fn canonical(key: &str) -> String {
    let key = scalar(key).to_lowercase();
    let bare = key.replace([' ', '_', '-'], "");
    let known = SYNONYMS.iter().find(|(_, others)| others.contains(&&*bare));
    known.map_or(key, |(key, _)| (*key).to_owned())
}

/// A value without its quotes or its trailing comment.
fn scalar(raw: &str) -> String {
    let raw = raw.trim();
    for (open, close) in [('"', '"'), ('\'', '\''), ('“', '”'), ('‘', '’')] {
        if let Some((quoted, _)) = raw.strip_prefix(open).and_then(|rest| rest.split_once(close)) {
            return quoted.to_owned();
        }
    }
    let comment = raw
        .match_indices('#')
        .map(|(at, _)| &raw[..at])
        .find(|before| before.is_empty() || before.ends_with(char::is_whitespace));
    comment.unwrap_or(raw).trim_end().to_owned()
}

/// Builds the header that we write.
pub(super) struct HeaderWriter(String);

impl HeaderWriter {
    pub fn new() -> Self {
        Self("---\n".to_owned())
    }

    pub fn field(self, key: &str, value: impl Display) -> Self {
        Self(format!("{}{key}: {value}\n", self.0))
    }

    /// For ids and names, which YAML might otherwise cut at a `#` or take for a list.
    pub fn word(self, key: &str, value: impl Display) -> Self {
        let value = value.to_string();
        let plain = value.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c));
        match plain && !value.starts_with('-') {
            true => self.field(key, value),
            false => self.field(key, format_args!("\"{value}\"")),
        }
    }

    pub fn optional(self, key: &str, value: Option<impl Display>) -> Self {
        value.into_iter().fold(self, |header, value| header.word(key, value))
    }

    pub fn list(mut self, key: &str, items: &[impl Display]) -> Self {
        if !items.is_empty() {
            self.0 += &format!("{key}:\n");
            self.0.extend(items.iter().map(|item| format!("- \"{item}\"\n")));
        }
        self
    }

    /// The whole unsigned file.
    pub fn with_body(&self, body: &str) -> String {
        let end = if body.is_empty() { "" } else { "\n" };
        format!("{}---\n{body}{end}", self.0)
    }
}
