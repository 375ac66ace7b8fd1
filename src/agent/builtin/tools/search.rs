//! `search`: lines in files, or the files themselves.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use ignore::WalkBuilder;
use ignore::overrides::OverrideBuilder;
use regex::Regex;

use super::files::{SIZE_LIMIT, text_in};
use super::{Agent, Input};
use crate::agent::Effect;
use crate::agent::edge::{is_file_exactly, read_exactly, resolve};
use crate::model::{Kind, Parameter, Signature};

const MAX_FINDS: usize = 2000;
const LINE_WIDTH: usize = 240;

pub static SEARCH: Signature = Signature::reading(
    "search",
    "Find lines by regex, or without one list files.",
    &[
        Parameter::optional("pattern", Kind::Text, ""),
        Parameter::optional("path", Kind::Text, ""),
        Parameter::optional("glob", Kind::Text, ""),
    ],
);

impl Agent<'_> {
    pub(super) async fn search(&self, input: Input) -> Result<String> {
        let pattern = input.arguments["pattern"].as_str().map(Regex::new).transpose()?;
        let root = self.reach(&input, Effect::Read).await?;
        ensure!(root.exists(), "{} does not exist", root.display());
        let mut glob = OverrideBuilder::new(&root);
        if let Some(typed) = input.arguments["glob"].as_str() {
            glob.add(typed)?;
        }
        let glob = glob.build()?;
        let base = resolve(self.run.job.workspace.dir()).context("the workspace has gone")?;
        // The worker has one thread for all its runs.
        let search = move || {
            // Hidden and git-ignored files are passed over, unless the glob names them.
            let walk = WalkBuilder::new(&root).overrides(glob).sort_by_file_name(Ord::cmp).build();
            let files = walk.flatten().filter(|it| it.file_type().is_some_and(|it| it.is_file()));
            let finds = files.flat_map(|file| finds_in(file.path(), &base, pattern.as_ref()));
            finds.take(MAX_FINDS).collect::<Vec<_>>()
        };
        let mut finds = tokio::task::spawn_blocking(search).await?;
        if finds.len() == MAX_FINDS {
            finds.push(format!("[stopped at {MAX_FINDS}; narrow the search]"));
        }
        Ok(finds.join("\n"))
    }
}

/// Even a name is given only for a file that opens, since the walk can be led astray by a link.
fn finds_in(file: &Path, base: &Path, pattern: Option<&Regex>) -> Vec<String> {
    let name = file.strip_prefix(base).unwrap_or(file).display();
    let Some(pattern) = pattern else {
        return is_file_exactly(file).then(|| name.to_string()).into_iter().collect();
    };
    let text = match read_exactly(file, SIZE_LIMIT) {
        Ok(bytes) => text_in(&bytes),
        Err(error) if is_file_exactly(file) => {
            return vec![format!("[{name} was not searched: {}]", error.root_cause())];
        }
        Err(_) => None,
    };
    let lines = (1..).zip(text.as_deref().unwrap_or_default().lines());
    let finds = lines.filter_map(|(number, line)| {
        Some(format!("{name}:{number}:{}", around(line, pattern.find(line)?.start())))
    });
    finds.take(MAX_FINDS).collect()
}

/// Of a long line, the part around this byte, with a mark at each end that was cut.
fn around(line: &str, at: usize) -> String {
    if line.chars().nth(LINE_WIDTH).is_none() {
        return line.to_owned();
    }
    let start = line[..at].char_indices().nth_back(LINE_WIDTH / 4).map_or(0, |(start, _)| start);
    let part = format!("{:.LINE_WIDTH$}", &line[start..]);
    let mark = |is_cut: bool| if is_cut { "[…]" } else { "" };
    format!("{}{part}{}", mark(start > 0), mark(start + part.len() < line.len()))
}
