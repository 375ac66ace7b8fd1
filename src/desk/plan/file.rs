//! Reads a plan's YAML, as people and models really save it.

use std::collections::HashSet;
use std::fmt::{self, Display};
use std::path::Path;
use std::str::FromStr;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::Deserialize;
use serde::de::{Deserializer, SeqAccess, Visitor};
use serde_saphyr::{Error, Spanned, UserMessageFormatter};

use super::Step;
use crate::desk::{SendTask, Words};
use crate::protocol::{Fallback, normalise};

const SIZE_LIMIT: usize = 4 << 20;
/// The file, its tasks, one task and its lists, with room for a mistake to get its own message.
const DEPTH_LIMIT: usize = 8;
const KEYS: [&str; 10] = [
    "tasks",
    "name",
    "text",
    "after",
    "to",
    "role",
    "workspace",
    "fallback",
    "time_limit",
    "attach",
];
const SHAPE: &str = "a plan is `tasks:` and then, for each task, `- name: …` with `text: …` below";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Document {
    tasks: Vec<Entry>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    name: Scalar,
    text: Scalar,
    after: Option<Spanned<Values>>,
    to: Option<Scalar>,
    role: Option<Scalar>,
    workspace: Option<Scalar>,
    fallback: Option<Scalar>,
    time_limit: Option<Scalar>,
    attach: Option<Spanned<Values>>,
}

type Scalar = Spanned<String>;

/// One value or a list of them.
enum Values {
    Texts(Vec<String>),
    /// YAML took it for a number or the like, so its spelling has to come from the file.
    Typed,
}

/// `origin` names the text in messages, and attachments are relative to `folder`.
pub fn parse(text: &str, origin: &str, folder: &Path) -> Result<Vec<Step>> {
    ensure!(text.len() <= SIZE_LIMIT, too_large(origin));
    ensure!(!text.contains('\0'), "{origin} is not plain text; save it as UTF-8");
    let yaml = normalise(text);
    ensure!(!yaml.is_empty(), "{origin} is empty; {SHAPE}");
    let first_line = yaml.lines().next().unwrap_or_default();
    let skipped = text.lines().position(|line| line.contains(first_line)).unwrap_or(0);
    let source = Source { yaml: &yaml, origin, skipped };
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! { max_depth: DEPTH_LIMIT, max_anchors: 0, max_aliases: 0 },
        null_as_string: true,
        reject_unsupported_tags: true,
        with_snippet: false,
    };
    let document: Document = serde_saphyr::from_str_with_options(&yaml, options)
        .map_err(|error| source.explain(&error))?;
    ensure!(!document.tasks.is_empty(), "{origin} has no tasks; {SHAPE}");
    document.tasks.into_iter().map(|entry| source.step(entry, folder)).collect()
}

pub fn too_large(origin: &str) -> String {
    format!("{origin} is over 4 MiB; split it, or move long text into files under `attach`")
}

struct Source<'a> {
    yaml: &'a str,
    origin: &'a str,
    /// The lines before `yaml`: blank ones, and a code fence.
    skipped: usize,
}

impl Source<'_> {
    fn step(&self, entry: Entry, folder: &Path) -> Result<Step> {
        let name = entry.name.value.trim().to_owned();
        let place = format!("{}, task `{name}`", self.line_of(&entry.name));
        ensure!(
            !name.is_empty() && name.len() <= 80 && !name.contains(is_separator),
            "{place}: a name has 1 to 80 bytes, and no comma or bracket; choose another"
        );
        if let Some(advice) = self.misread(&entry.text) {
            bail!("{}, task `{name}`: {advice}", self.line_of(&entry.text));
        }
        let after = self.values(entry.after);
        let after = after.iter().flat_map(|names| names.split(is_separator)).map(str::trim);
        let attach = self.values(entry.attach).into_iter().map(|path| folder.join(path));
        let attach: Vec<_> = attach.collect();
        if let Some(path) = attach.iter().find(|path| !path.is_file()) {
            bail!(
                "{place}: {} is not a file; give its path from the plan's folder, or in full",
                path.display()
            );
        }
        let time_limit = entry.time_limit.map(|mut limit| {
            limit.value.extend(limit.value.parse::<u64>().is_ok().then_some('s'));
            limit
        });
        let task = SendTask {
            evidence: false,
            words: Words::new(entry.text.value, None, attach),
            id: None,
            after: after.filter(|name| !name.is_empty()).map(str::to_owned).collect(),
            to: self.parsed("to", entry.to)?,
            role: self.parsed("role", entry.role)?,
            workspace: self.parsed("workspace", entry.workspace)?,
            fallback: self.parsed::<Fallback>("fallback", entry.fallback)?.map(|it| it.to_string()),
            time_limit: self
                .parsed::<humantime::Duration>("time_limit", time_limit)
                .map_err(|error| anyhow!("{error:#}; give seconds, or a time such as 10m or 2h"))?
                .map(Into::into),
        };
        Ok(Step { name, place, task })
    }

    fn parsed<T: FromStr<Err: Display>>(
        &self,
        key: &str,
        scalar: Option<Scalar>,
    ) -> Result<Option<T>> {
        let parse = |scalar: Scalar| {
            let parsed = scalar.value.trim().parse().map_err(|cause| anyhow!("{cause}"));
            parsed.with_context(|| format!("{}, `{key}`", self.line_of(&scalar)))
        };
        scalar.filter(|scalar| !scalar.value.trim().is_empty()).map(parse).transpose()
    }

    fn values(&self, values: Option<Spanned<Values>>) -> Vec<String> {
        match values {
            Some(Spanned { value: Values::Texts(texts), .. }) => texts,
            Some(typed) => vec![self.around(&typed)[1].to_owned()],
            None => Vec::new(),
        }
    }

    /// The text before a value, the value as it is written, and the text after it.
    fn around<T>(&self, value: &Spanned<T>) -> [&str; 3] {
        let span = value.referenced.span();
        let split = || {
            let (before, rest) = self.yaml.split_at_checked(span.byte_offset()? as usize)?;
            let (written, after) = rest.split_at_checked(span.byte_len()? as usize)?;
            Some([before, written, after])
        };
        split().unwrap_or_default()
    }

    /// Why the text that YAML has read is not what its writer meant, if it is not.
    fn misread(&self, text: &Scalar) -> Option<String> {
        let [before, written, after] = self.around(text);
        let is_quoted = written.starts_with(['"', '\'']);
        let ends_mid_line = !written.rsplit('\n').next().unwrap_or_default().trim().is_empty();
        let meets_comment = after.trim_start_matches([' ', '\t']).starts_with('#');
        let has_drive = written.as_bytes().windows(5).any(|it| {
            matches!(it, [before, drive, b':', b'\\', next]
                if !before.is_ascii_alphanumeric() && drive.is_ascii_alphabetic() && *next != b'\\')
        });
        let is_plain = !is_quoted && ends_mid_line;
        let advice = if is_plain && (meets_comment || has_indented_comment(before, after)) {
            "YAML would drop its text from the `#` on; put the text in quotes or below `text: |`, \
             and a comment on a line of its own"
        } else if written.starts_with('"') && has_drive {
            "in double quotes, YAML would change the backslashes of a path; use single quotes, or \
             put the text below `text: |`"
        } else if text.value.trim().is_empty() {
            "its text is empty; say what to do, in quotes if that starts with `#`"
        } else {
            // A mistyped key that is indented too far passes for more of the text.
            let kept: HashSet<_> = text.value.lines().map(str::trim).collect();
            let mut folded_in = written.lines().skip(1).filter(|line| !kept.contains(line.trim()));
            return folded_in.find_map(mistyped).filter(|_| !is_quoted);
        };
        Some(advice.to_owned())
    }

    fn line_of<T>(&self, value: &Spanned<T>) -> String {
        self.line(value.referenced.line() as usize)
    }

    fn line(&self, number: usize) -> String {
        format!("{}, line {}", self.origin, number + self.skipped)
    }

    fn explain(&self, error: &Error) -> anyhow::Error {
        let error = error.without_snippet();
        let number = error.location().map_or(1, |location| location.line() as usize);
        // The parser stumbles over a mistyped line only when it reaches the next.
        let nearby = (1..).zip(self.yaml.lines()).take(number + 1).skip(number.saturating_sub(2));
        for (number, line) in nearby {
            if let Some(advice) = mistyped(line) {
                return anyhow!("{}: {advice}", self.line(number));
            }
        }
        let cause = match error {
            Error::SerdeUnknownField { field, expected, .. } => {
                format!("there is no key `{field}`; the keys here are {}", expected.join(", "))
            }
            Error::SerdeMissingField { field, .. } => format!("`{field}` is missing; {SHAPE}"),
            Error::Budget { .. } | Error::UnknownAnchor { .. } => format!(
                "a plan takes no YAML anchors (&) or aliases (*), nor more than {DEPTH_LIMIT} \
                 levels; write the values out, and put text that starts with & or * in quotes"
            ),
            error => {
                let words = error.render_with_formatter(&UserMessageFormatter);
                let words = words.rsplit_once(" at line ").map_or(&*words, |(words, _)| words);
                format!(
                    "{words}; {SHAPE}. Indent with spaces, and put text that holds `: ` or starts \
                     with punctuation in quotes or below `text: |`"
                )
            }
        };
        anyhow!("{}: {cause}", self.line(number))
    }
}

/// What a Chinese keyboard, or haste, makes of a key's line.
fn mistyped(line: &str) -> Option<String> {
    let content = line.trim_start_matches(|c: char| c.is_whitespace() || c == '-');
    let (key, rest) = KEYS.iter().find_map(|key| Some((key, content.strip_prefix(key)?)))?;
    let margin = &line[..line.len() - content.len()];
    if let Some(space) = margin.chars().find(|c| !matches!(c, ' ' | '-')) {
        return Some(format!("it is indented with {space:?}; use plain spaces"));
    }
    let lacks_space =
        rest.strip_prefix(':').is_some_and(|it| it.starts_with(|c| c != ' ' && c != '\t'));
    (rest.starts_with('：') || lacks_space)
        .then(|| format!("`{key}` needs a plain colon and a space after it; write `{key}: `"))
}

/// Between the names of `after`, however they were typed.
fn is_separator(c: char) -> bool {
    ",，、[]【】［］\n".contains(c)
}

impl<'de> Deserialize<'de> for Values {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(Self::Typed)
    }
}

impl<'de> Visitor<'de> for Values {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("one value, or a list such as [a, b]")
    }

    fn visit_str<E>(self, text: &str) -> Result<Self, E> {
        Ok(Self::Texts(vec![text.to_owned()]))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self, A::Error> {
        let items = std::iter::from_fn(|| items.next_element().transpose());
        items.collect::<Result<_, _>>().map(Self::Texts)
    }

    fn visit_bool<E>(self, _: bool) -> Result<Self, E> {
        Ok(Self::Typed)
    }

    fn visit_i64<E>(self, _: i64) -> Result<Self, E> {
        Ok(Self::Typed)
    }

    fn visit_u64<E>(self, _: u64) -> Result<Self, E> {
        Ok(Self::Typed)
    }

    fn visit_f64<E>(self, _: f64) -> Result<Self, E> {
        Ok(Self::Typed)
    }
}

/// Whether a `#` line stands where a plain value's first or next line would, deeper than its key.
fn has_indented_comment(before: &str, after: &str) -> bool {
    let indent = |line: &str| line.len() - line.trim_start_matches([' ', '-']).len();
    let is_comment = |line: &&str| line.trim_start().starts_with('#');
    let mut above = before.lines().rev().filter(|line| !line.trim().is_empty()).peekable();
    let opening = above.peek().copied().filter(is_comment);
    let Some(key) = above.find(|line| !is_comment(line)) else { return false };
    let next = after.lines().skip(1).find(|line| !line.trim().is_empty()).filter(is_comment);
    key.contains(':') && opening.into_iter().chain(next).any(|line| indent(line) > indent(key))
}
