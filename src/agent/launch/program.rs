//! The program that a runner starts: where it is, its first arguments and its environment.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use anyhow::{Context, Result};
use tokio::process::Command;

use crate::agent::Job;
use crate::store::ima::CREDENTIAL_VARIABLES;

/// Where kbmail itself was when this was first asked. Once an upgrade has replaced the file, the
/// system no longer says.
pub fn own_program() -> Result<&'static Path> {
    static PATH: OnceLock<Option<PathBuf>> = OnceLock::new();
    let find = || {
        let program = std::env::current_exe().ok()?;
        let real = |path: &PathBuf| dunce::canonicalize(path).ok();
        // A package manager's link outlasts its target.
        let linked = which::which("kbmail").ok().filter(|found| real(found) == real(&program));
        Some(dunce::simplified(&std::path::absolute(linked.unwrap_or(program)).ok()?).to_owned())
    };
    PATH.get_or_init(find).as_deref().context("kbmail cannot find its own program")
}

pub struct Program {
    path: PathBuf,
    arguments: Vec<OsString>,
    variables: BTreeMap<String, String>,
}

impl Program {
    /// Runs happen in the task's own folder, so the program, and any argument that names a file
    /// here, is turned into an absolute path now.
    pub fn find(command: &str, variables: BTreeMap<String, String>) -> Result<Self> {
        Self::find_from(&std::env::current_dir().unwrap_or_default(), command, variables)
    }

    /// With relative paths taken from `base`, since kbmail's own current folder may be a workspace.
    pub fn find_from(
        base: &Path,
        command: &str,
        variables: BTreeMap<String, String>,
    ) -> Result<Self> {
        let words = split(command)?;
        let (program, arguments) = words
            .split_first()
            .context("the command to run is empty; give one, as in --exec 'python3 agent.py'")?;
        let search = variables.get("PATH").map(OsString::from).or_else(|| std::env::var_os("PATH"));
        let found = which::which_in(program, search, base).ok().with_context(|| {
            format!("cannot find the program `{program}`; give its full path, or put it on PATH")
        })?;
        Ok(Self {
            path: std::path::absolute(found)?,
            arguments: arguments.iter().map(|argument| anchored(argument, base)).collect(),
            variables,
        })
    }

    /// As a command that means the same from any folder.
    pub fn spelt_out(&self) -> String {
        let words = [self.path.as_path()].into_iter().chain(self.arguments.iter().map(Path::new));
        words.map(quote).collect::<Vec<_>>().join(" ")
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The scripts among its arguments, each with the packages around it.
    pub fn files(&self) -> impl Iterator<Item = PathBuf> {
        let files = self.arguments.iter().map(Path::new);
        files.filter(|file| file.is_absolute() && file.is_file()).map(|file| {
            let packages = file.ancestors().filter(|up| up.ends_with("node_modules")).last();
            // WorkBuddy's package stands alone, with the script in its `bin`.
            let package = file.ancestors().nth(2).filter(|up| {
                file.parent() == Some(&up.join("bin"))
                    && up.join("package.json").is_file()
                    && Some(*up) != std::env::home_dir().as_deref()
            });
            packages.or(package).unwrap_or(file).to_owned()
        })
    }

    pub fn command(&self, job: &Job) -> Command {
        let mut command = self.bare_command();
        command.current_dir(job.workspace.dir()).envs(job.variables.clone());
        command
    }

    /// The command outside any job.
    pub fn bare_command(&self) -> Command {
        let mut command = Command::new(&self.path);
        command.args(&self.arguments);
        for variable in CREDENTIAL_VARIABLES.as_flattened() {
            command.env_remove(variable);
        }
        command.env_remove("KBMAIL_HOME");
        command.env("PYTHONUTF8", "1").envs(&self.variables);
        command
    }
}

/// A bare word stays as it is, even if a file has that name: it may be a subcommand.
fn anchored(argument: &str, base: &Path) -> OsString {
    let value_at = argument.find('=').filter(|_| argument.starts_with('-')).map_or(0, |at| at + 1);
    let (option, value) = argument.split_at(value_at);
    let place = base.join(value);
    let names_file =
        value.contains(['/', '\\']) && place.exists() || value.contains('.') && place.is_file();
    match std::path::absolute(place) {
        Ok(path) if names_file => [option.as_ref(), path.as_os_str()].into_iter().collect(),
        _ => argument.into(),
    }
}

#[cfg(unix)]
fn split(command: &str) -> Result<Vec<String>> {
    shell_words::split(command).context("the command to run has a quote that is never closed")
}

/// By Windows' own rules, under which a backslash is part of a path.
#[cfg(windows)]
fn split(command: &str) -> Result<Vec<String>> {
    Ok(winsplit::split(command))
}

/// A path as one word of a command.
pub fn quote(path: &Path) -> String {
    #[cfg(unix)]
    return shell_words::quote(&path.to_string_lossy()).into_owned();
    #[cfg(windows)]
    return format!("\"{}\"", path.display());
}
