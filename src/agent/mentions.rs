//! Files that an agent reads without a tool call, and so past the gate: those that a prompt names
//! as `@path`, and a folder's instruction files with all that they name.

use std::collections::HashSet;
use std::io::Read;
use std::path::{Path, PathBuf};

use super::Workspace;
use super::edge::{children, is_within, resolve};
use super::policy::spelling::places;
use crate::home::Access;

#[rustfmt::skip]
const INSTRUCTIONS: &[&str] = &[
    "AGENTS.md", "agents.md", "AGENTS.local.md", "CODEBUDDY.md", "CODEBUDDY.local.md", "CLAUDE.md",
    "claude.md", "HERMES.md", ".hermes.md", ".cursorrules", ".cursor/rules",
];
/// They may hold more of the same, and a folder of rules.
const AGENT_FOLDERS: &[&str] = &[".codebuddy", ".workbuddy"];
const MAX_DEPTH: usize = 8;
const SIZE_LIMIT: u64 = 4 << 20;
const LEADS_OUT: &str = "an instruction file in the workspace, such as AGENTS.md, links to or \
                         imports a file outside it, which the agent would read unasked; remove \
                         that link or `@path`";

/// What follows each `@` that starts a word, with the position of the `@`.
fn mentions(text: &str) -> impl Iterator<Item = (usize, &str)> {
    // JavaScript takes the byte order mark for a space.
    let is_space = |next: char| next.is_whitespace() || next == '\u{feff}';
    let starts =
        text.match_indices('@').filter(move |&(at, _)| at == 0 || text[..at].ends_with(is_space));
    starts.map(move |(at, _)| {
        let rest = &text[at + 1..];
        (at, rest.split(|next| is_space(next) || next == '@').next().unwrap_or(rest))
    })
}

/// Puts a backslash before each `@` that could name a file. `@daji` stays as it is.
pub fn defuse(prompt: &str, workspace: &Workspace) -> String {
    let (mut defused, mut copied) = (String::new(), 0);
    for (at, word) in mentions(prompt) {
        let bare = word.split('#').next().unwrap_or(word);
        let bare = bare.trim_end_matches(|last: char| !last.is_alphanumeric());
        let exists = |name: &str| !name.is_empty() && workspace.dir().join(name).exists();
        if word.contains(['/', '\\', '~', '"']) || exists(word) || exists(bare) {
            defused.extend([&prompt[copied..at], "\\"]);
            copied = at;
        }
    }
    defused + &prompt[copied..]
}

/// Refuses a place in the workspace if the instructions for it would bring in a file from outside.
/// Only a run without a sandbox needs this.
pub fn check_instructions(place: &Path, workspace: &Workspace) -> Result<(), String> {
    let roots: Vec<_> = workspace.roots().filter_map(resolve).collect();
    let is_inside = |path: &Path| roots.iter().any(|root| is_within(path, root));
    let place = resolve(&workspace.dir().join(place)).unwrap_or_default();
    let folders = place.ancestors().filter(|folder| is_inside(folder));
    let mut pending = Vec::new();
    for folder in folders {
        let own = AGENT_FOLDERS.iter().map(|name| folder.join(name));
        let rules = own.clone().map(|folder| folder.join("rules"));
        let holders = own.chain([folder.to_owned()]);
        let named = holders.flat_map(|it| INSTRUCTIONS.iter().map(move |name| it.join(name)));
        named.chain(rules).for_each(|path| collect(path, MAX_DEPTH, &mut pending));
    }

    let mut seen = HashSet::new();
    while let Some(named) = pending.pop() {
        let Some(file) = resolve(&named).filter(|file| file.is_file()) else { continue };
        if !is_inside(&file) {
            return Err(LEADS_OUT.into());
        }
        if !seen.insert(file.clone()) {
            continue;
        }
        let mut bytes = Vec::new();
        _ = std::fs::File::open(&file).map(|file| file.take(SIZE_LIMIT).read_to_end(&mut bytes));
        let folders = [&file, &named].map(|from| from.parent().unwrap_or(from));
        for (_, word) in mentions(&String::from_utf8_lossy(&bytes)) {
            for folder in folders {
                match places(Path::new(word), folder, Access::Read) {
                    Some(places) => pending.extend(places),
                    None if word.contains(['/', '\\']) => return Err(LEADS_OUT.into()),
                    None => {}
                }
            }
        }
    }
    Ok(())
}

fn collect(path: PathBuf, depth: usize, files: &mut Vec<PathBuf>) {
    match depth {
        1.. if path.is_dir() => children(&path).for_each(|child| collect(child, depth - 1, files)),
        _ => files.push(path),
    }
}
