//! Strict reading of a request's headers and JSON fields.

use std::ops::Range;

use http::Request;
use serde_json::{Map, Value, json};

use super::reply::{Error, Outcome, require};

pub const CLIENT_ID_HEADER: &str = "ima-openapi-clientid";
pub const API_KEY_HEADER: &str = "ima-openapi-apikey";

pub fn header<'a>(request: &'a Request<Vec<u8>>, name: &str) -> Option<&'a str> {
    request.headers().get(name)?.to_str().ok()
}

/// Whether a request shows our API key to a host that has no business seeing it.
pub fn leaks_key(request: &Request<Vec<u8>>, key: &str) -> bool {
    let mut values = request.headers().values();
    request.headers().contains_key(API_KEY_HEADER) || values.any(|value| value == key)
}

/// One JSON object of a request.
#[derive(Clone, Copy)]
pub struct Fields<'a> {
    object: &'a Map<String, Value>,
    reject_unknown: bool,
}

impl<'a> Fields<'a> {
    pub fn new(value: &'a Value, reject_unknown: bool) -> Outcome<Self> {
        let object = value.as_object();
        Ok(Self {
            object: object.ok_or_else(|| Error::malformed("expected a JSON object"))?,
            reject_unknown,
        })
    }

    /// Declares the fields that this object may have.
    pub fn allow(self, known: &[&str]) -> Outcome<()> {
        match self.object.keys().find(|k| !known.contains(&k.as_str())) {
            Some(key) if self.reject_unknown => Err(Error::malformed(format!("{key} is unknown"))),
            _ => Ok(()),
        }
    }

    pub fn text(self, name: &str) -> Outcome<&'a str> {
        self.read(name, "a string", Value::as_str)
    }

    pub fn filled_text(self, name: &str) -> Outcome<&'a str> {
        self.read(name, "a string that is not empty", |value| {
            value.as_str().filter(|text| !text.is_empty())
        })
    }

    /// The service is built on protobuf, where an empty string and an absent one are the same.
    pub fn optional_text(self, name: &str) -> Outcome<Option<&'a str>> {
        match self.object.get(name) {
            None | Some(Value::Null) => Ok(None),
            Some(_) => Ok(Some(self.text(name)?).filter(|text| !text.is_empty())),
        }
    }

    pub fn number(self, name: &str) -> Outcome<u64> {
        self.read(name, "a whole number", Value::as_u64)
    }

    pub fn object(self, name: &str) -> Outcome<Self> {
        let object = self.read(name, "an object", Value::as_object)?;
        Ok(Self { object, ..self })
    }

    pub fn list(self, name: &str, most: usize) -> Outcome<&'a [Value]> {
        let items = self.read(name, "a list", Value::as_array)?;
        let rule = format!("{name} must have 1 to {most} items");
        require((1..=most).contains(&items.len()), &rule)?;
        Ok(items)
    }

    pub fn objects(self, name: &str, most: usize) -> Outcome<Vec<Self>> {
        let items = self.list(name, most)?.iter();
        items.map(|item| Self::new(item, self.reject_unknown)).collect()
    }

    pub fn offset(self) -> Outcome<usize> {
        self.read("cursor", "empty or from a reply", |value| match value.as_str()? {
            "" => Some(0),
            cursor => cursor.parse().ok(),
        })
    }

    pub fn page(self, most: u64) -> Outcome<Page> {
        let limit = self.number("limit")?;
        let rule = format!("limit must be 1 to {most}");
        require((1..=most).contains(&limit), &rule)?;
        Ok(Page { offset: self.offset()?, limit: limit as usize })
    }

    fn read<T>(
        self,
        name: &str,
        expected: &str,
        convert: impl FnOnce(&'a Value) -> Option<T>,
    ) -> Outcome<T> {
        let value = self.object.get(name).and_then(convert);
        value.ok_or_else(|| Error::malformed(format!("{name} must be {expected}")))
    }
}

/// The cursor is an offset, so an upload between two pages repeats an entry.
pub struct Page {
    offset: usize,
    limit: usize,
}

impl Page {
    /// Renders this page of `items` under `key`. `next_cursor` is set on the last page too.
    pub fn of<T>(&self, items: &[T], key: &str, render: impl FnMut(&T) -> Value) -> Value {
        let range = self.range(items.len());
        let mut data = json!({
            "is_end": range.end == items.len(),
            "next_cursor": range.end.to_string(),
        });
        data[key] = items[range].iter().map(render).collect();
        data
    }

    fn range(&self, total: usize) -> Range<usize> {
        let start = self.offset.min(total);
        start..total.min(start + self.limit)
    }
}
