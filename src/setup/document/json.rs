//! JSON, with the comments and trailing commas that CodeBuddy allows.

use anyhow::{Context, Result, ensure};
use jsonc_parser::ParseOptions;
use jsonc_parser::cst::{CstInputValue, CstObject, CstObjectProp, CstRootNode};
use serde_json::Value;

use super::Syntax;

pub struct Json;

impl Syntax for Json {
    fn read(&self, text: &str) -> Result<Value> {
        Ok(parse(text)?.to_serde_value().unwrap_or_default())
    }

    fn set(&self, text: &str, path: &[&str], value: &Value) -> Result<String> {
        let root = parse(text)?;
        let (last, above) = path.split_last().context("the path is empty")?;
        let mut table = root.object_value_or_set();
        for key in above {
            property(&table, key)?;
            table = table.object_value_or_set(key);
        }
        match property(&table, last)? {
            Some(property) => property.set_value(input(value)),
            None => _ = table.append(last, input(value)),
        }
        Ok(root.to_string())
    }

    fn remove(&self, text: &str, path: &[&str]) -> Result<String> {
        let root = parse(text)?;
        remove(&root.object_value_or_set(), path)?;
        Ok(root.to_string())
    }
}

fn parse(text: &str) -> Result<CstRootNode> {
    let options = ParseOptions {
        allow_loose_object_property_names: false,
        allow_missing_commas: false,
        allow_single_quoted_strings: false,
        allow_extended_string_escapes: false,
        ..ParseOptions::default()
    };
    Ok(CstRootNode::parse(text, &options)?)
}

fn property(table: &CstObject, key: &str) -> Result<Option<CstObjectProp>> {
    let is_named = |property: &CstObjectProp| {
        property.name().is_some_and(|name| name.decoded_value().is_ok_and(|name| name == key))
    };
    let mut found = table.properties().into_iter().filter(is_named);
    let first = found.next();
    ensure!(found.next().is_none(), "`{key}` is there twice");
    Ok(first)
}

fn remove(table: &CstObject, path: &[&str]) -> Result<()> {
    let Some(property) = property(table, path[0])? else { return Ok(()) };
    if let Some(inner) = property.object_value().filter(|_| path.len() > 1) {
        remove(&inner, &path[1..])?;
        if !inner.to_string().trim_matches(['{', '}']).trim().is_empty() {
            return Ok(());
        }
    }
    property.remove();
    Ok(())
}

fn input(value: &Value) -> CstInputValue {
    match value {
        Value::Object(table) => {
            CstInputValue::Object(table.iter().map(|(key, it)| (key.clone(), input(it))).collect())
        }
        Value::Array(items) => CstInputValue::Array(items.iter().map(input).collect()),
        text => text.as_str().unwrap_or_default().into(),
    }
}
