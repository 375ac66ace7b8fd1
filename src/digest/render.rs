//! Fills in the templates: the owner's, where the home has them, and else the shipped ones.

use std::io::ErrorKind;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{Environment, UndefinedBehavior};
use serde_json::Value;

use super::Digest;
use crate::home::Home;
use crate::protocol::decode;
use crate::store::Language;

/// The document's and the chat's, each with its path in the home.
fn templates(language: Language, home: &Home) -> [(PathBuf, &'static str); 2] {
    let [document, chat] = match language {
        Language::En => [
            include_str!("../../templates/digest/en.md"),
            include_str!("../../templates/digest/en.txt"),
        ],
        Language::Zh => [
            include_str!("../../templates/digest/zh.md"),
            include_str!("../../templates/digest/zh.txt"),
        ],
    };
    let dir = home.dir().join("templates");
    [(dir.join("digest.md"), document), (dir.join("digest-chat.txt"), chat)]
}

/// Puts the shipped templates where the owner can edit them, and replaces none.
pub fn copy_templates(language: Language, home: &Home) -> Result<Vec<PathBuf>> {
    let copy = |(path, text): (PathBuf, &str)| {
        if !path.exists() {
            fs_err::create_dir_all(path.parent().unwrap_or(home.dir()))?;
            fs_err::write(&path, text)?;
        }
        Ok(path)
    };
    templates(language, home).into_iter().map(copy).collect()
}

/// The Markdown document and the chat's text. A mistake in a template costs no digest: the shipped
/// one takes its place.
pub fn render(digest: &Digest, language: Language, home: &Home) -> Result<[String; 2]> {
    let plain = serde_json::to_value(digest)?;
    let mut escaped = plain.clone();
    escape_all(&mut escaped);
    let render = |(path, shipped): (PathBuf, &str), values: &Value| {
        let own = match fs_err::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return fill(shipped, values),
            bytes => bytes.map_err(Into::into).and_then(|bytes| fill(&decode(&bytes), values)),
        };
        own.or_else(|error| {
            tracing::warn!("{} needs correcting, and is passed over: {error:#}", path.display());
            fill(shipped, values)
        })
    };
    let [document, chat] = templates(language, home);
    Ok([render(document, &escaped)?, render(chat, &plain)?])
}

fn fill(template: &str, values: &Value) -> Result<String> {
    let mut environment = Environment::new();
    environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    // A space that an editor left after a tag would otherwise keep that line's end.
    let template = template.replace("\r\n", "\n").replace('\r', "\n");
    let lines = template
        .lines()
        .map(|line| if line.trim_end().ends_with("%}") { line.trim_end() } else { line });
    let template = lines.collect::<Vec<_>>().join("\n");
    let mut text =
        environment.render_str(&template, Serde(values)).context("it cannot be filled in")?;
    ensure!(!text.trim().is_empty(), "it yields no text");
    while text.contains("\n\n\n") {
        text = text.replace("\n\n\n", "\n\n");
    }
    Ok(format!("{}\n", text.trim()))
}

/// Before the template sees them, so that no template can forget to. Links are safe as they are.
fn escape_all(value: &mut Value) {
    match value {
        Value::String(text) => *text = escape(text),
        Value::Array(values) => values.iter_mut().for_each(escape_all),
        Value::Object(fields) => {
            fields
                .iter_mut()
                .filter(|(name, _)| *name != "link")
                .for_each(|(_, it)| escape_all(it));
        }
        _ => {}
    }
}

/// One line of text that Markdown shows as it is, also at the start of a line.
fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    let digits = text.bytes().take_while(u8::is_ascii_digit).count();
    for (at, c) in text.char_indices() {
        let numbers_a_list =
            digits > 0 && at == digits && text[at + c.len_utf8()..].starts_with(' ');
        match c {
            // Some readers take `\<` for the start of a tag all the same.
            '<' => escaped += "&lt;",
            '&' if text[at..].contains(';') => escaped += "&amp;",
            '\\' | '`' | '*' | '_' | '[' | ']' | '#' | '|' | '~' | '$' | '>' => {
                escaped.extend(['\\', c])
            }
            '-' | '+' | '=' if at == 0 => escaped.extend(['\\', c]),
            '.' | ')' if numbers_a_list => escaped.extend(['\\', c]),
            c => escaped.push(c),
        }
    }
    escaped
}
