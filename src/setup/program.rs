//! Finding an agent's program, on PATH or where its installer puts it.

use std::path::{Path, PathBuf};

use super::Agent;
use super::agents::Places;
use crate::agent::{children, folder_in, quote};

/// Gives the command that starts it.
pub fn find(agent: Agent, places: &Places) -> Option<String> {
    if agent == Agent::Workbuddy {
        return Some(format!("{} {}", quote(&node(places)?), quote(&workbuddy(&places.user)?)));
    }
    let own = ["hermes-agent/venv/bin", "hermes-agent/venv/Scripts", "local", "bin"];
    let mut folders = vec![places.user.join(".local/bin"), places.user.join(".npm-global/bin")];
    folders.extend(own.map(|folder| places.dir.join(folder)));
    folders.extend(folder_in("APPDATA").map(|data| data.join("npm")));
    let name = agent.kind().usual_program()?;
    let found = which::which(name).ok().or_else(|| program_in(folders, name))?;
    Some(quote(&std::path::absolute(found).ok()?))
}

/// The app's command line, which is a script for Node.
fn workbuddy(user: &Path) -> Option<PathBuf> {
    let mut bases: Vec<_> =
        folder_in("LOCALAPPDATA").map(|data| data.join("Programs")).into_iter().collect();
    bases.extend(["ProgramFiles", "ProgramFiles(x86)"].into_iter().filter_map(folder_in));
    bases.extend([user.join("Applications"), "/Applications".into(), "/opt".into()]);
    let is_app = |path: &PathBuf| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        name.to_lowercase().starts_with("workbuddy")
    };
    let apps = bases.iter().flat_map(|base| children(base)).filter(is_app);
    let resources = apps.flat_map(|app| [app.join("resources"), app.join("Contents/Resources")]);
    let script = ["app.asar.unpacked", "cli", "bin", "codebuddy"].iter().collect::<PathBuf>();
    resources.map(|folder| folder.join(&script)).find(|script| script.is_file())
}

/// The newest that the app has fetched for itself, or else the system's.
fn node(places: &Places) -> Option<PathBuf> {
    let versions = places.dir.join("binaries").join("node").join("versions");
    let mut versions: Vec<_> = children(&versions).collect();
    versions.sort_by_cached_key(|folder| {
        let name = folder.file_name().unwrap_or_default().to_string_lossy();
        let numbers = name.split(|c: char| !c.is_ascii_digit());
        numbers.filter_map(|number| number.parse().ok()).collect::<Vec<u64>>()
    });
    let folders = versions.into_iter().rev().flat_map(|folder| [folder.join("bin"), folder]);
    program_in(folders, "node").or_else(|| which::which("node").ok())
}

/// Goes by PATHEXT, as a search of PATH does.
fn program_in(folders: impl IntoIterator<Item = PathBuf>, name: &str) -> Option<PathBuf> {
    folders.into_iter().find_map(|folder| which::which(folder.join(name)).ok())
}
