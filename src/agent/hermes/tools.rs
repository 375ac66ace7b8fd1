//! What each of Hermes's tools does.

use crate::agent::call::Call;
use crate::agent::mail_server::MailServer;
use crate::agent::{Action, Effect};
use crate::home::Tool;

/// The family to which a tool belongs, or `None` for one that no run gets.
pub fn family(tool: &str) -> Option<Tool> {
    Some(match tool {
        "read_file" | "search_files" => Tool::Read,
        "write_file" | "patch" => Tool::Write,
        "terminal" | "process" | "execute_code" => Tool::Shell,
        "web_search" | "web_extract" => Tool::Web,
        // Children work in the background, and under ACP their results never come back.
        "delegate_task" => return None,
        // Mail must neither shape the owner's own chats nor look into them.
        "memory" | "skill_manage" | "session_search" => return None,
        // The plugin has this refused, to see that a refusal holds.
        "kbmail_probe" => return None,
        _ if MailServer::has(tool) => Tool::Mail,
        _ => Tool::Other,
    })
}

pub fn action(call: &Call) -> Action {
    call.action(effect(call))
}

fn effect(call: &Call) -> Option<Effect> {
    Some(match call.tool() {
        "todo" | "skills_list" | "skill_view" => Effect::Nothing,
        "read_file" => Effect::Read(call.file("path")?),
        "search_files" if call.text("target").is_none_or(|target| target == "content") => {
            Effect::Read(call.searched(&["file_glob"])?)
        }
        "search_files" => Effect::Read(call.searched(&["pattern"])?),
        "write_file" => Effect::Write(call.file("path")?),
        "patch" => match call.text("mode") {
            None | Some("replace") => Effect::Write(call.file("path")?),
            Some("patch") => patch(call)?,
            Some(_) => return None,
        },
        "terminal" => call.shell(call.text("command")?),
        "execute_code" => call.shell(&format!("python <<'EOF'\n{}\nEOF", call.text("code")?)),
        "process" => match call.text("action")? {
            "list" | "poll" | "log" | "wait" | "kill" | "close" => Effect::Nothing,
            // What is typed into a running program may be a command.
            _ => call.shell(&format!("process <<'EOF'\n{}\nEOF", call.text("data")?)),
        },
        "web_search" => Effect::Search,
        "web_extract" => Effect::Fetch(call.texts("urls")?),
        tool if MailServer::has(tool) => Effect::Mail,
        _ => return None,
    })
}

/// A patch of several files, each under a line such as `*** Update File: src/main.rs`.
fn patch(call: &Call) -> Option<Effect> {
    let (mut paths, mut deletes) = (Vec::new(), false);
    for header in call.text("patch")?.lines().filter_map(|line| line.strip_prefix("***")) {
        let Some((verb, files)) = header.split_once("File:") else { continue };
        deletes |= !matches!(verb.trim(), "Add" | "Update");
        let files = files.splitn(if verb.trim() == "Move" { 2 } else { 1 }, "->");
        paths.extend(files.map(|file| call.place(file.trim())).collect::<Option<Vec<_>>>()?);
    }
    let effect = if deletes { Effect::Delete } else { Effect::Write };
    (!paths.is_empty()).then(|| effect(paths))
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use serde_json::{Value, json};

    use super::*;
    use crate::agent::Workspace;

    fn effect_in(folder: &str, tool: &str, input: Value) -> Effect {
        let workspace = Workspace::new("/work".into(), None);
        action(&Call::new(tool, &input).made_in(Some(Path::new(folder)), &workspace)).effect
    }

    #[test]
    fn a_patch_names_every_file_and_may_delete() {
        let of = |text| effect_in("/work", "patch", json!({"mode": "patch", "patch": text}));
        let both = || vec!["a".into(), "b c".into()];
        assert_eq!(of("*** Add File: a\n+x\n***Update  File:b c\n"), Effect::Write(both()));
        assert_eq!(of("*** Update File: a\n*** Delete File: b c"), Effect::Delete(both()));
        assert_eq!(of("*** Move File: a -> b c"), Effect::Delete(both()));
        assert_eq!(of("--- a\n+++ b"), Effect::Unknown);
    }

    #[test]
    fn a_call_is_judged_from_where_the_agent_is() {
        let read = effect_in("/etc", "read_file", json!({"path": "hosts"}));
        assert_eq!(read, Effect::Read(vec!["/etc/hosts".into()]));
        let shell = |folder| effect_in(folder, "terminal", json!({"command": "make"}));
        assert_eq!(shell("/work"), Effect::Shell("make".into()));
        assert!(matches!(shell("/etc"), Effect::Shell(line) if line.starts_with("cd ")));
    }

    #[test]
    fn a_pattern_cannot_lead_a_search_elsewhere() {
        let of = |pattern| {
            effect_in("/work", "search_files", json!({"target": "files", "pattern": pattern}))
        };
        assert_eq!(of("**/*.{rs,md}"), Effect::Read(vec![".".into()]));
        assert_eq!(of("/etc/*"), Effect::Read(vec!["/etc".into()]));
        assert_eq!(of("../*"), Effect::Read(vec!["./..".into()]));
        for unclear in ["*/../../key", "{a,/etc}/*", "/etc/hosts", "~/key"] {
            assert_eq!(of(unclear), Effect::Unknown, "{unclear}");
        }
    }
}
