//! Gives a machine the talking agent as its runner.

use std::path::{Path, PathBuf};

use toml_edit::{Array, InlineTable, table, value};

use super::step::{SCRIPT_VARIABLE, STATE_VARIABLE};
use super::{KBMAIL, Machine, Step};

/// The command that starts it.
pub fn talking_agent() -> String {
    let program = Path::new(KBMAIL)
        .with_file_name("examples")
        .join(format!("talking-agent{}", std::env::consts::EXE_SUFFIX));
    kbmail::agent::quote(&program)
}

impl Machine {
    /// Has the worker run an ACP agent with this script, outside any sandbox, as `[runners.talking]`.
    pub fn talks(&self, steps: &[Step<&str>]) {
        self.talks_as("acp", steps);
    }

    /// The same for any kind of runner that the talking agent can stand in for.
    pub fn talks_as(&self, kind: &str, steps: &[Step<&str>]) {
        std::fs::create_dir_all(self.sessions()).unwrap();
        let state = self.sessions().display().to_string();
        let script = serde_json::to_string(steps).unwrap();
        self.edit(|config| {
            let runner = &mut config.entry("runners").or_insert_with(table)["talking"];
            *runner = table();
            runner["kind"] = value(kind);
            runner["command"] = value(talking_agent());
            // Left out, the agents' folders would be the real user's.
            runner["env"] = value(InlineTable::from_iter([
                (SCRIPT_VARIABLE, &script),
                (STATE_VARIABLE, &state),
                ("CODEBUDDY_CONFIG_DIR", &state),
                ("HERMES_HOME", &state),
                ("CLAUDE_CONFIG_DIR", &state),
                ("CODEX_HOME", &state),
            ]));
            runner["writes"] = value(Array::from_iter([&state]));
            runner["sandbox"] = value(false);
        });
        self.configure("worker.runner", "'talking'");
    }

    /// Sets a key of `[runners.talking]`, such as `sandbox`, to a TOML value.
    pub fn configure_runner(&self, key: &str, setting: &str) {
        let setting: toml_edit::Value = setting.parse().unwrap();
        self.edit(|config| config["runners"]["talking"][key] = value(setting));
    }

    /// The folder in which the talking agent keeps a file for each session.
    pub fn sessions(&self) -> PathBuf {
        self.user.join("talking-agent")
    }

    fn edit(&self, edit: impl FnOnce(&mut toml_edit::DocumentMut)) {
        kbmail::home::Home::locate(Some(&self.home)).unwrap().edit_config(edit).unwrap();
    }
}
