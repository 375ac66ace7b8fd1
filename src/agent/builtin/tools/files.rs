//! `read`, `write` and `edit`.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use super::{Agent, Input};
use crate::agent::Effect;
use crate::agent::edge::{read_exactly, resolve, write_exactly};
use crate::agent::policy::spelling::in_full;
use crate::model::{Kind, Parameter, Signature};
use crate::protocol::decode;
use crate::tokens;

pub const SIZE_LIMIT: u64 = 16 << 20;

const PATH: Parameter = Parameter::required("path", Kind::Text, "");

pub static READ: Signature = Signature::reading(
    "read",
    "Read a file.",
    &[PATH, Parameter::optional("line", Kind::Number, "")],
);

pub static WRITE: Signature = Signature::reading(
    "write",
    "Write a whole file.",
    &[PATH, Parameter::required("text", Kind::Content, "")],
);

pub static EDIT: Signature = Signature::reading(
    "edit",
    "Replace text that occurs once in a file.",
    &[
        PATH,
        Parameter::required("old", Kind::Text, ""),
        Parameter::required("new", Kind::Content, ""),
    ],
);

impl Agent<'_> {
    /// Where `path` really leads, once that is allowed. It is also what a person is shown and
    /// grants, so a link that changes while they think asks again.
    pub(super) async fn reach(
        &self,
        input: &Input,
        effect: fn(Vec<PathBuf>) -> Effect,
    ) -> Result<PathBuf> {
        let typed = input.text("path");
        let place = in_full(typed.as_ref(), self.run.job.workspace.dir());
        let place = place.and_then(|path| resolve(&path)).with_context(|| {
            format!("it is unclear where `{typed}` leads; write it out plainly")
        })?;
        let mut action = input.action(effect(vec![place.clone()]));
        action.input["path"] = place.to_string_lossy().into();
        self.run.admit(&action).await?;
        Ok(place)
    }

    pub(super) async fn read(&self, input: Input) -> Result<String> {
        let file = self.reach(&input, Effect::Read).await?;
        ensure!(!file.is_dir(), "that is a folder; `search` with no pattern lists it");
        let text = text_in(&read_exactly(&file, SIZE_LIMIT)?).context("that file is not text")?;
        let (first, lines) = (input.number("line").unwrap_or(1).max(1), text.lines().count());
        ensure!(first <= lines.max(1), "the file has {lines} lines");
        let skipped: usize = text.split_inclusive('\n').take(first - 1).map(str::len).sum();
        let rest = &text[skipped..];
        let fitting = tokens::opening(rest, self.run.page() - 50);
        // A line that is longer than a page is cut as any output is.
        let end = fitting.rfind('\n').or_else(|| rest.find('\n')).map_or(rest.len(), |at| at + 1);
        if fitting.len() == rest.len() || end == rest.len() {
            return Ok(rest.to_owned());
        }
        let next = first + rest[..end].lines().count();
        Ok(format!("{}[{lines} lines in all; read on with line={next}]", &rest[..end]))
    }

    pub(super) async fn write(&self, input: Input) -> Result<String> {
        let file = self.reach(&input, Effect::Write).await?;
        write_exactly(&file, input.text("text").as_bytes())?;
        Ok("Written.".into())
    }

    pub(super) async fn edit(&self, input: Input) -> Result<String> {
        let file = self.reach(&input, Effect::Write).await?;
        let text = String::from_utf8(read_exactly(&file, SIZE_LIMIT)?).ok();
        let text = text.context("that file is not UTF-8, and an edit would change its encoding")?;
        // Models write LF whatever they have read.
        let has_crlf = text.split_once('\n').is_some_and(|(line, _)| line.ends_with('\r'));
        let [old, new] = ["old", "new"].map(|name| match has_crlf {
            true => input.text(name).replace("\r\n", "\n").replace('\n', "\r\n"),
            false => input.text(name).to_owned(),
        });
        let count = text.matches(&old).count();
        ensure!(count == 1, "`old` occurs {count} times; give text that occurs exactly once");
        write_exactly(&file, text.replacen(&old, &new, 1).as_bytes())?;
        Ok("Edited.".into())
    }
}

pub fn text_in(bytes: &[u8]) -> Option<String> {
    Some(decode(bytes)).filter(|text| !text.contains('\0'))
}
