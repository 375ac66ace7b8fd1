//! TOML.

use anyhow::{Context, Result};
use serde_json::Value;
use toml_edit::{DocumentMut, Item, Table, TableLike};

use super::{Syntax, nested};

pub struct Toml;

impl Syntax for Toml {
    fn read(&self, text: &str) -> Result<Value> {
        // The error's own words quote the line, which may hold a key.
        toml::from_str(text).map_err(|error: toml::de::Error| {
            let start = error.span().unwrap_or_default().start;
            let line = text.bytes().take(start).filter(|&byte| byte == b'\n').count() + 1;
            anyhow::anyhow!("{} on line {line}", error.message().trim_end())
        })
    }

    fn set(&self, text: &str, path: &[&str], value: &Value) -> Result<String> {
        let mut document: DocumentMut = text.parse()?;
        set(document.as_table_mut(), path, value)?;
        Ok(document.to_string())
    }

    fn remove(&self, text: &str, path: &[&str]) -> Result<String> {
        let mut document: DocumentMut = text.parse()?;
        let comments = remove(document.as_table_mut(), path);
        let trailing = comments + document.trailing().as_str().unwrap_or_default();
        document.set_trailing(trailing);
        Ok(document.to_string())
    }
}

fn set(table: &mut dyn TableLike, path: &[&str], value: &Value) -> Result<()> {
    match (table.get_mut(path[0]), &path[1..]) {
        (None, below) => _ = table.insert(path[0], item(&nested(below, value))),
        (Some(old), []) => {
            let mut new = item(value);
            if let Some((new, old)) = new.as_value_mut().zip(old.as_value()) {
                *new.decor_mut() = old.decor().clone();
            }
            *old = new;
        }
        (Some(inner), below) => {
            set(inner.as_table_like_mut().context("it is not a table")?, below, value)?
        }
    }
    Ok(())
}

/// Gives the comments that stood above what went, which may well be about something else.
fn remove(table: &mut dyn TableLike, path: &[&str]) -> String {
    let mut comments = String::new();
    if let Some(inner) = table.get_mut(path[0]).and_then(Item::as_table_like_mut)
        && path.len() > 1
    {
        comments = remove(inner, &path[1..]);
        if !inner.is_empty() {
            return comments;
        }
    }
    let header = table.get(path[0]).and_then(Item::as_table).map(Table::decor);
    let above = header.into_iter().chain(table.key(path[0]).map(|key| key.leaf_decor()));
    let above = above.filter_map(|decor| decor.prefix()?.as_str());
    let above: String = above.filter(|text| text.contains('#')).collect();
    table.remove(path[0]);
    above + &comments
}

fn item(value: &Value) -> Item {
    match value {
        Value::Object(entries) => {
            let mut table: Table = entries.iter().map(|(key, it)| (key, item(it))).collect();
            table.set_implicit(true);
            table.into()
        }
        Value::Array(items) => {
            toml_edit::value(items.iter().filter_map(Value::as_str).collect::<toml_edit::Array>())
        }
        text => toml_edit::value(text.as_str().unwrap_or_default()),
    }
}
