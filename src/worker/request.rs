//! An action as the person who has to decide on it reads it.

use std::path::Path;

use serde_json::Value;

use crate::agent::{Action, Effect};

/// Shows every argument in full, and so that none can pass for another.
pub fn describe(action: &Action, place: &Path) -> String {
    let wish = match action.effect {
        Effect::Read(_) => "read",
        Effect::Write(_) => "write",
        Effect::Delete(_) => "delete",
        Effect::Shell(_) => "run a command",
        Effect::Search | Effect::Fetch(_) => "use the web",
        Effect::Send => "send mail",
        Effect::Remember => "write shared memory",
        Effect::Nothing | Effect::Mail | Effect::Unknown => "use a tool",
    };
    let mut text = format!(
        "Asks for permission to {wish}.\nFolder: {}\nTool: {}",
        visible(&place.to_string_lossy()),
        visible(&action.tool)
    );
    let Value::Object(arguments) = &action.input else {
        return format!("{text}\n- {}", action.input);
    };
    for (name, value) in arguments {
        text += &format!("\n- {}:", visible(name));
        match value {
            Value::String(lines) if lines.contains('\n') => {
                text.extend(lines.split('\n').map(|line| format!("\n  | {}", visible(line))));
            }
            Value::String(line) => text += &format!(" {}", visible(line)),
            value => text += &format!(" {value}"),
        }
    }
    text
}

fn visible(line: &str) -> String {
    let is_hidden = |c: char| c.is_control() && c != '\t';
    line.chars()
        .map(|c| if is_hidden(c) { c.escape_default().collect() } else { c.to_string() })
        .collect()
}
