//! `service.json`: what the installing shell had and a service would lack. Only the owner can read
//! it, and no run can, since it is in the home.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::PathBuf;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::Scheduler;
use crate::home::{Config, Home, write_privately};
use crate::store::ima::{Access, CREDENTIAL_VARIABLES};

#[rustfmt::skip]
const SETTINGS: &[&str] = &[
    "PATH", "LANG", "LC_ALL", "TZ", "XDG_CONFIG_HOME", "XDG_DATA_HOME",
    "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY",
    "SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS",
    "IMA_BASE_URL", "IMA_COS_URL", "KBMAIL_IMA_PACE_MS",
    "HERMES_HOME", "CODEBUDDY_CONFIG_DIR", "CLAUDE_CONFIG_DIR", "CODEX_HOME",
    "CARGO_HOME", "RUSTUP_HOME", "PYENV_ROOT", "NVM_DIR", "JAVA_HOME",
];

#[derive(PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub scheduler: Scheduler,
    pub program: PathBuf,
    /// Where a relative path in the config's commands starts from.
    pub dir: PathBuf,
    pub variables: BTreeMap<String, String>,
}

impl Record {
    /// Keys from an `earlier` install stay, since this shell may not be the one that had them.
    pub fn of_this_shell(
        scheduler: Scheduler,
        config: &Config,
        kept: &[String],
        earlier: Option<Self>,
    ) -> Result<Self> {
        let mut variables = earlier.map(|earlier| earlier.variables).unwrap_or_default();
        variables.retain(|name, _| !is_setting(name));
        let is_on_ima = config.mailbox.ima.is_some();
        for (name, value) in shell_variables() {
            let is_our_key = is_on_ima && is_for_ima(&name)
                || config.model.as_ref().is_some_and(|model| model.key_env == name);
            if is_our_key || is_setting(&name) || variables.contains_key(&name) {
                variables.insert(name, value);
            }
        }
        for name in kept {
            // What was typed is not repeated, in case it is the key itself.
            let value = std::env::var(name).ok().context(
                "--env takes the name of a variable that is set in this shell; export it first",
            )?;
            variables.insert(name.clone(), value);
        }
        if is_on_ima && !variables.keys().any(|name| is_for_ima(name)) {
            Access::from_environment().all_credentials()?;
        }
        let (program, dir) = (std::env::current_exe()?, std::env::current_dir()?);
        Ok(Self { scheduler, program, dir, variables })
    }

    /// Says which keys were written down and which were not, by name alone.
    pub fn remarks(&self, home: &Home) -> Vec<String> {
        let saved = self.variables.keys().filter(|name| !is_setting(name));
        let saved: Vec<_> = saved.cloned().collect();
        let is_model_key = |name: &str| {
            ["_API_KEY", "AUTH_TOKEN"].iter().any(|end| name.ends_with(end)) && !is_for_ima(name)
        };
        let left = shell_variables().map(|(name, _)| name);
        let left: Vec<_> =
            left.filter(|name| is_model_key(name) && !saved.contains(name)).collect();
        let mut remarks = Vec::new();
        if !saved.is_empty() {
            let file = path(home);
            remarks.push(format!(
                "Saved for you alone in {}: {}.",
                file.display(),
                saved.join(", ")
            ));
        }
        if let Some(first) = left.first() {
            remarks.push(format!(
                "Not saved from this shell: {}. If an agent needs one, install again as in `kbmail \
                 service install --env {first}`.",
                left.join(", ")
            ));
        }
        remarks
    }

    pub fn load(home: &Home) -> Result<Option<Self>> {
        let bytes = match fs_err::read(path(home)) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            read => read?,
        };
        let advice =
            || format!("{} is damaged; run `kbmail service install`", path(home).display());
        serde_json::from_slice(&bytes).ok().with_context(advice).map(Some)
    }

    pub fn save(&self, home: &Home) -> Result<()> {
        write_privately(&path(home), &serde_json::to_vec_pretty(self)?)
    }

    pub fn remove(home: &Home) -> Result<()> {
        match fs_err::remove_file(path(home)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            removed => Ok(removed?),
        }
    }
}

fn path(home: &Home) -> PathBuf {
    home.dir().join("service.json")
}

fn shell_variables() -> impl Iterator<Item = (String, String)> {
    std::env::vars_os()
        .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()))
}

/// Proxies are set in either case, and Windows writes `Path`.
fn is_setting(name: &str) -> bool {
    SETTINGS.iter().any(|setting| setting.eq_ignore_ascii_case(name))
}

fn is_for_ima(name: &str) -> bool {
    CREDENTIAL_VARIABLES.as_flattened().contains(&name)
}
