//! Small changes to someone's settings, which leave the rest of the text as it is.

mod json;
mod toml;
mod yaml;

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

/// A syntax. A path is the keys that lead to a value, and a value is text, or lists and tables of it.
trait Syntax {
    fn read(&self, text: &str) -> Result<Value>;
    /// Makes the tables on the way.
    fn set(&self, text: &str, path: &[&str], value: &Value) -> Result<String>;
    /// The key is there. A table that this leaves bare may go as well.
    fn remove(&self, text: &str, path: &[&str]) -> Result<String>;
}

pub struct Document {
    syntax: &'static dyn Syntax,
    pub text: String,
    settings: Value,
    /// Each setting that has been given a new value, for a preview.
    pub written: Vec<String>,
}

impl Document {
    pub fn parse(file: &Path, text: String) -> Result<Self> {
        let syntax: &dyn Syntax = match file.extension().and_then(|it| it.to_str()) {
            Some("yaml") => &yaml::Yaml,
            Some("toml") => &toml::Toml,
            _ => &json::Json,
        };
        Ok(Self { syntax, settings: syntax.read(&text)?, text, written: Vec::new() })
    }

    /// Null where there is nothing.
    pub fn get(&self, path: &[&str]) -> &Value {
        path.iter().fold(&self.settings, |value, key| &value[key])
    }

    pub fn set(&mut self, path: &[&str], value: Value) -> Result<()> {
        if *self.get(path) == value {
            return Ok(());
        }
        let mut intended = self.settings.clone();
        *slot(&mut intended, path)? = value.clone();
        self.written.push(format!("{} = {value}", path.join(".")));
        self.accept(self.syntax.set(&self.text, path, &value)?, intended, path)
    }

    pub fn remove(&mut self, path: &[&str]) -> Result<()> {
        if self.get(path).is_null() {
            return Ok(());
        }
        let mut intended = self.settings.clone();
        slot(&mut intended, path)?.take();
        self.accept(self.syntax.remove(&self.text, path)?, intended, path)
    }

    /// Whether it has neither settings nor comments.
    pub fn is_blank(&self) -> bool {
        self.text.chars().all(|c| c.is_whitespace() || "{}".contains(c))
    }

    /// Reads the new text back, so that a layout that the editor mistook is refused, not damaged.
    fn accept(&mut self, text: String, intended: Value, path: &[&str]) -> Result<()> {
        let settings = self.syntax.read(&text).ok();
        let settings = settings.filter(|found| essence(found) == essence(&intended));
        let settings = settings.with_context(|| {
            format!("`{}` cannot be changed safely as the file is laid out", path.join("."))
        })?;
        (self.text, self.settings) = (text, settings);
        Ok(())
    }
}

fn slot<'a>(mut value: &'a mut Value, path: &[&str]) -> Result<&'a mut Value> {
    for (depth, key) in path.iter().enumerate() {
        if !value.is_object() && !value.is_null() {
            ensure!(depth > 0, "it does not hold a table of settings");
            bail!("`{}` is not a table", path[..depth].join("."));
        }
        value = &mut value[key];
    }
    Ok(value)
}

/// Without the keys that hold nothing.
fn essence(value: &Value) -> Value {
    match value {
        Value::Object(table) => {
            let entries = table.iter().map(|(key, value)| (key.clone(), essence(value)));
            let table: serde_json::Map<_, _> = entries.filter(|(_, it)| !it.is_null()).collect();
            if table.is_empty() { Value::Null } else { table.into() }
        }
        Value::Array(items) if items.is_empty() => Value::Null,
        value => value.clone(),
    }
}

/// A value inside tables with these keys.
fn nested(path: &[&str], value: &Value) -> Value {
    path.iter().rfold(value.clone(), |value, key| json!({*key: value}))
}
