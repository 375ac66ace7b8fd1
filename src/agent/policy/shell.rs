//! Shell commands. What allows one is exact. What refuses one is a best effort, since a shell has
//! endless ways to spell a thing, and only the sandbox stops them all.

use std::path::Path;

use serde_json::Value;

use super::{Judgement, Policy, spelling};
use crate::agent::edge::{is_within, resolve};
use crate::home::{Access, Rule, plain_words};

const QUOTES: [char; 2] = ['"', '\''];

/// The arguments with which agents' shell tools start a command somewhere else.
const FOLDER_ARGUMENTS: [&str; 2] = ["cwd", "workdir"];

/// The commands that only a person may give.
const DECISIONS: [&str; 4] = ["approve", "deny", "trust", "plugins"];

/// How sh, PowerShell and cmd spell the user's own folder.
const USER_FOLDER: [&str; 5] =
    ["${HOME}", "$HOME", "$env:USERPROFILE", "$env:HOME", "%USERPROFILE%"];

impl Policy {
    pub(super) fn judge_command(&self, command: &str, input: &Value) -> Judgement {
        let unquoted = command.replace(QUOTES, "");
        if unquoted.split(['\n', ';', '&', '|', '(', '`']).any(is_decision) {
            return Judgement::Deny("only a person may approve, deny or trust".into());
        }
        if let Some(kind) = self.secret_named_in(command) {
            return Judgement::Deny(format!("it names {kind}, which no run may touch"));
        }
        let mut folders = FOLDER_ARGUMENTS.iter().filter_map(|name| input[name].as_str());
        let starts_inside = folders.all(|folder| {
            let places = spelling::places(folder.as_ref(), &self.dir, Access::Read);
            places.is_some_and(|places| places.iter().all(|place| is_within(place, &self.dir)))
        });
        Judgement::allow_if(self.is_free() || starts_inside && self.has_rule_for(command))
    }

    fn has_rule_for(&self, command: &str) -> bool {
        // Agents add this to most commands, and it only joins the two outputs.
        let command = command.trim_end_matches([' ', '\n']);
        let Some(given) = plain_words(command.strip_suffix(" 2>&1").unwrap_or(command)) else {
            return false;
        };
        self.rules.iter().any(|rule| match rule {
            Rule::Run { words, takes_more } => given.strip_prefix(&words[..]).is_some_and(|more| {
                more.is_empty() || *takes_more && more.iter().all(|word| self.stays_inside(word))
            }),
            _ => false,
        })
    }

    /// Any argument may be a path, also after `--option=` or `-o`.
    fn stays_inside(&self, argument: &str) -> bool {
        let letters = argument.strip_prefix('-').filter(|rest| !rest.starts_with('-'));
        let attached = letters.into_iter().flat_map(|rest| {
            let options = rest.bytes().take_while(u8::is_ascii_alphanumeric).count();
            (1..=options).map(|at| &rest[at..])
        });
        let mut paths = argument.split('=').chain([argument]).chain(attached).map(Path::new);
        paths.all(|path| {
            // A test's name such as `a::b` is no path, though Windows would take it for a stream.
            let is_name = path.to_str().is_some_and(|it| it.contains("::") && !it.contains('/'));
            is_name || self.judge_path(Access::Read, path) == Judgement::Allow
        })
    }

    fn secret_named_in(&self, command: &str) -> Option<&'static str> {
        let mut text = command.to_owned();
        for variable in USER_FOLDER {
            text = text.replace(variable, "~");
        }
        if let Some(secret) = self.edge.secrets.first() {
            text = text.replace("$KBMAIL_HOME", &secret.path.to_string_lossy());
        }
        // A quoted string may be one path, or a whole command as after `sh -c`.
        let mut words = [words(&text), words(&text.replace(QUOTES, ""))].concat();
        words.sort();
        words.dedup();
        words.iter().find_map(|word| {
            let place = resolve(&spelling::in_full(word.as_ref(), &self.dir)?)?;
            // From a task's own folder `..` is kbmail's home, but it may follow a `cd`, or be code.
            let is_idle =
                word.starts_with("..") && (!place.exists() || is_within(&self.dir, &place));
            self.forbidden(&place).filter(|_| !is_idle)
        })
    }
}

/// Split roughly as a shell would, with quotes holding a path's spaces together.
fn words(command: &str) -> Vec<String> {
    let (mut words, mut word, mut quote) = (Vec::new(), String::new(), None);
    for c in command.chars().chain(['\n']) {
        match c {
            '"' | '\'' if quote.is_none() => quote = Some(c),
            _ if quote == Some(c) => quote = None,
            ' ' if quote.is_some() => word.push(c),
            _ if c.is_whitespace() || ";&|<>()`=,\"'".contains(c) => {
                words.push(std::mem::take(&mut word));
            }
            _ => word.push(c),
        }
    }
    words
}

fn is_decision(command: &str) -> bool {
    let is_kbmail = |word: &str| {
        let name = word.rsplit(['/', '\\']).next().unwrap_or(word).to_lowercase();
        name == "kbmail" || name == "kbmail.exe"
    };
    let mut words = command.split_whitespace().skip_while(|word| !is_kbmail(word)).skip(1);
    while let Some(word) = words.next() {
        match word {
            "--home" => _ = words.next(),
            _ if word.starts_with('-') => {}
            _ => return DECISIONS.contains(&word.trim_end_matches([')', '`'])),
        }
    }
    false
}
