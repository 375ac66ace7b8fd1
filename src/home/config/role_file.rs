//! `roles/NAME.md`: a role as a file, with its settings in a header and its instructions below.

use std::path::Path;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::Config;
use super::role::RoleConfig;
use crate::protocol::{Header, decode, normalise};

const ADVICE: &str = "it has to start with `---`, lines such as `tools: read, shell`, and `---`";

impl Config {
    /// Of two files for one role, the later counts. A `[roles]` table still changes it.
    pub fn load_roles(&mut self, folder: &Path) -> Result<()> {
        let files = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
        for file in files {
            let name = file.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
            // Editors keep their locks and copies in hidden files.
            let name = name.strip_suffix(".md").filter(|name| !name.starts_with(['.', '~']));
            let Some(name) = name else { continue };
            let load = || anyhow::Ok((name.parse()?, parse(&fs_err::read(&file)?)?));
            let (name, role) =
                load().with_context(|| format!("{} needs correcting", file.display()))?;
            self.role_files.insert(name, role);
        }
        Ok(())
    }
}

/// Other keys are passed over. Only config.toml can make a role free, or choose its runner.
fn parse(bytes: &[u8]) -> Result<RoleConfig> {
    let text = normalise(&decode(bytes));
    let (header, body) = Header::split(&text).ok().context(ADVICE)?;
    let mut role =
        json!({"instructions": body.trim(), "description": header.prose("description")?});
    if let Some(tools) = header.prose("tools")? {
        let tools = tools.split(|c: char| !c.is_alphanumeric()).filter(|tool| !tool.is_empty());
        role["tools"] = tools.map(str::to_lowercase).collect();
    }
    for key in ["tier", "network", "max_turns", "time_limit"] {
        let Some(word) = header.optional::<String>(key)? else { continue };
        let word = word.to_lowercase();
        role[key] = serde_json::from_str(&word).unwrap_or(Value::String(word));
        serde_json::from_value::<RoleConfig>(json!({key: role[key]}))
            .with_context(|| format!("`{key}` is wrong"))?;
    }
    serde_json::from_value(role).context("`tools` is wrong")
}
