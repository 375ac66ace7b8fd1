//! From the edge to Landlock's rules. A rule covers all that is below it and cannot make an
//! exception, so a folder that holds a secret is granted as its other children.

use std::path::{Path, PathBuf};

use landlock::{ABI, Access, AccessFs, BitFlags, make_bitflags};

use super::AgentFiles;
use crate::agent::edge::{Edge, children};

pub type Grant = (PathBuf, BitFlags<AccessFs>);

/// `/dev/tty` is not among them: it is the terminal in which the owner started the worker.
const DEVICES: &[&str] = &[
    "/dev/null",
    "/dev/zero",
    "/dev/full",
    "/dev/random",
    "/dev/urandom",
    "/dev/ptmx",
    "/dev/pts",
];
/// POSIX semaphores live here, and Python's process pools need them.
const SHARED_MEMORY: &str = "/dev/shm";

pub fn grants(edge: &Edge, agent: &AgentFiles, abi: ABI) -> Vec<Grant> {
    let read = AccessFs::from_read(abi);
    // A device made in the workspace would be a way to the disk itself.
    let write = AccessFs::from_all(abi) & !make_bitflags!(AccessFs::{MakeChar | MakeBlock});
    let device = make_bitflags!(AccessFs::{ReadFile | WriteFile | Truncate | IoctlDev});
    let memory = make_bitflags!(AccessFs::{ReadFile | WriteFile | Truncate | MakeReg | RemoveFile});

    let personal = edge.personal();
    let secrets = edge.secrets.iter().map(|secret| &secret.path);
    let hidden: Vec<_> = secrets.chain(&personal).map(PathBuf::as_path).collect();
    let mut grants: Vec<_> = DEVICES.iter().map(|path| (path.into(), device)).collect();
    grant(SHARED_MEMORY.into(), memory, &hidden, &mut grants);
    for (ours, agents, access) in
        [(&edge.readable, &agent.readable, read), (&edge.writable, &agent.writable, write)]
    {
        let agents = agents.iter().filter_map(|path| edge.locate(path));
        for path in ours.iter().cloned().chain(agents) {
            grant(path, access, &hidden, &mut grants);
        }
    }
    grants
}

fn grant(path: PathBuf, access: BitFlags<AccessFs>, hidden: &[&Path], grants: &mut Vec<Grant>) {
    let is_below = |secret: &&Path| *secret != path && secret.starts_with(&path);
    let below: Vec<_> = hidden.iter().copied().filter(is_below).collect();
    if below.is_empty() {
        return grants.push((path, access));
    }
    // What a link leads to is granted where it is, or not at all.
    for child in children(&path).filter(|child| !child.is_symlink()) {
        if !below.contains(&child.as_path()) {
            grant(child, access, &below, grants);
        }
    }
    // The right to list this folder is also the right to list those below it.
    if !below.iter().any(|secret| secret.is_dir()) {
        grants.push((path, access & AccessFs::ReadDir));
    }
}
