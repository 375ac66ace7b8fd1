//! The tools that CodeBuddy and Claude Code have under the same names.

use crate::agent::call::Call;
use crate::agent::mail_server::MailServer;
use crate::agent::{Action, Effect};
use crate::home::Tool;

/// Sub-agents, skills and schedules are in no family: they could act without a call that we see.
pub fn named(families: &[Tool]) -> String {
    let names = families.iter().flat_map(|family| match family {
        Tool::Read => &["Read", "Glob", "Grep"][..],
        Tool::Write => &["Write", "Edit", "NotebookEdit"],
        Tool::Shell => &["Bash", "PowerShell", "TaskOutput", "TaskStop"],
        Tool::Web => &["WebSearch", "WebFetch"],
        Tool::Mail | Tool::Other => &[],
    });
    names.copied().collect::<Vec<_>>().join(",")
}

pub fn action(call: &Call) -> Action {
    call.action(effect(call))
}

fn effect(call: &Call) -> Option<Effect> {
    Some(match call.tool() {
        "TaskOutput" | "TaskStop" | "WaitForMcpServers" => Effect::Nothing,
        "Read" => Effect::Read(call.file("file_path")?),
        "Glob" => Effect::Read(call.searched(&["pattern"])?),
        "Grep" => Effect::Read(call.searched(&["glob"])?),
        "Write" | "Edit" | "MultiEdit" => Effect::Write(call.file("file_path")?),
        "NotebookEdit" => Effect::Write(call.file("notebook_path")?),
        "Bash" | "PowerShell" => call.shell(call.text("command")?),
        "WebSearch" => Effect::Search,
        "WebFetch" => Effect::Fetch(vec![call.text("url")?.to_owned()]),
        tool if MailServer::has(tool) => Effect::Mail,
        _ => return None,
    })
}
