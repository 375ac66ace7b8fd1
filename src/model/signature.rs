//! How a tool is described to a model, and how a model's arguments are read.

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Map, Value, json};

pub type Arguments = Map<String, Value>;

/// A tool as a model knows it. A field of the request that is not here is not a model's to
/// set.
pub struct Signature {
    pub name: &'static str,
    pub about: &'static str,
    parameters: &'static [Parameter],
    /// Whether calling it twice could send something twice.
    pub publishes: bool,
}

pub struct Parameter {
    name: &'static str,
    kind: Kind,
    /// Empty where the name says it all.
    about: &'static str,
    is_required: bool,
}

#[derive(Clone, Copy)]
pub enum Kind {
    Text,
    /// Text that may be empty, as a file's is.
    Content,
    Number,
    List,
    /// Of files that exist.
    Paths,
    Map,
}

impl Signature {
    pub const fn reading(
        name: &'static str,
        about: &'static str,
        parameters: &'static [Parameter],
    ) -> Self {
        Self { name, about, parameters, publishes: false }
    }

    pub const fn publishing(
        name: &'static str,
        about: &'static str,
        parameters: &'static [Parameter],
    ) -> Self {
        Self { name, about, parameters, publishes: true }
    }

    /// JSON Schema of the plainest kind, which every model's API takes.
    pub fn schema(&self) -> Arguments {
        let properties = self.parameters.iter().map(|parameter| {
            let mut schema = match parameter.kind {
                Kind::Text | Kind::Content => json!({"type": "string"}),
                Kind::Number => json!({"type": "integer"}),
                Kind::List | Kind::Paths => json!({"type": "array", "items": {"type": "string"}}),
                Kind::Map => json!({"type": "object"}),
            };
            if !parameter.about.is_empty() {
                schema["description"] = json!(parameter.about);
            }
            (parameter.name.to_owned(), schema)
        });
        let required = self.parameters.iter().filter(|parameter| parameter.is_required);
        let required: Vec<_> = required.map(|parameter| parameter.name).collect();
        let mut schema = Map::new();
        schema.insert("type".into(), json!("object"));
        schema.insert("properties".into(), Value::Object(properties.collect()));
        schema.extend((!required.is_empty()).then(|| ("required".into(), json!(required))));
        schema
    }

    pub fn line(&self) -> String {
        let parameters =
            self.parameters.iter().map(|Parameter { name, about, is_required, .. }| {
                let mark = if *is_required { "" } else { "?" };
                format!("{name}{mark}{}{about}", if about.is_empty() { "" } else { ": " })
            });
        format!("{}({}) {}", self.name, parameters.collect::<Vec<_>>().join(", "), self.about)
    }

    pub fn check(&self, mut arguments: Arguments) -> Result<Value> {
        // Models fill in what they mean to leave out.
        let is_content = |name: &str| {
            self.parameters.iter().any(|it| it.name == name && matches!(it.kind, Kind::Content))
        };
        arguments.retain(|name, value| !value.is_null() && (*value != "" || is_content(name)));
        let mut checked = Map::new();
        for Parameter { name, kind, is_required, .. } in self.parameters {
            match arguments.remove(*name) {
                Some(value) => {
                    let value = kind.read(value).with_context(|| format!("`{name}` is wrong"))?;
                    checked.insert((*name).to_owned(), value);
                }
                None => ensure!(!is_required, "`{name}` is missing from {}", self.line()),
            }
        }
        if let Some(unknown) = arguments.keys().next() {
            bail!("there is no `{unknown}` in {}", self.line());
        }
        Ok(checked.into())
    }
}

impl Parameter {
    pub const fn required(name: &'static str, kind: Kind, about: &'static str) -> Self {
        Self { name, kind, about, is_required: true }
    }

    pub const fn optional(name: &'static str, kind: Kind, about: &'static str) -> Self {
        Self { name, kind, about, is_required: false }
    }
}

impl Kind {
    /// Forgives what models often do: quote a number, a list or an object, or give one for a list.
    fn read(self, value: Value) -> Result<Value> {
        let value = match (self, value) {
            (Self::Text | Self::Content, Value::Number(number)) => json!(number.to_string()),
            (Self::List | Self::Paths, Value::String(text)) if !text.starts_with('[') => {
                json!([text])
            }
            (Self::Text | Self::Content, text) => text,
            (_, Value::String(text)) => serde_json::from_str(&text).unwrap_or_default(),
            (_, value) => value,
        };
        match self {
            Self::Text | Self::Content => ensure!(value.is_string(), "give a string"),
            Self::Number => ensure!(value.is_u64(), "give a whole number"),
            Self::Map => ensure!(value.is_object(), "give an object"),
            Self::List => ensure!(value.is_array(), "give a list"),
            // Reading a pipe or a terminal could take for ever, and stdin is the model's own line.
            Self::Paths => {
                for path in value.as_array().context("give a list of paths")? {
                    let path = path.as_str().context("give a list of paths")?;
                    let is_file = path != "-" && std::path::Path::new(path).is_file();
                    ensure!(is_file, "{path} is not a file; give a file's absolute path");
                }
            }
        }
        Ok(value)
    }
}
