//! Asks Linux for the confinement: Landlock, a filter on system calls, and no capabilities.

use std::os::fd::{AsFd, AsRawFd};
use std::path::Path;

use anyhow::Result;
use landlock::{
    ABI, Access, AccessFs, CompatLevel, Compatible, PathBeneath, PathFd, Ruleset, RulesetAttr,
    RulesetCreatedAttr, Scope,
};
use rustix::thread::{CapabilitySet, capabilities, set_capabilities};

use super::syscalls::{self, UnixSockets};
use super::{AgentFiles, Network, files};
use crate::agent::edge::Edge;

/// The versions that add something we use, best first. Before the third, which came with Linux
/// 6.2, a run could empty any of the owner's files with `truncate`.
const VERSIONS: [ABI; 4] = [ABI::V9, ABI::V6, ABI::V5, ABI::V3];

pub fn missing() -> Option<&'static str> {
    if version().is_none() {
        return Some("the sandbox needs Linux 6.2 or later, with Landlock enabled");
    }
    let filtered =
        std::thread::spawn(|| syscalls::filter(UnixSockets::Refused, Network::Open).is_ok()).join();
    (!filtered.unwrap_or(false)).then_some("the sandbox needs seccomp, on x86-64, ARM64 or RISC-V")
}

pub fn confine_thread(edge: &Edge, agent: &AgentFiles, network: Network) -> Result<()> {
    match version() {
        Some(abi) => confine(files::grants(edge, agent, abi), abi, network),
        None => anyhow::bail!("this kernel has no sandbox"),
    }
}

fn version() -> Option<ABI> {
    VERSIONS.into_iter().find(|&abi| ruleset(abi).is_ok())
}

/// Fails unless the kernel enforces everything that this version has.
fn ruleset(abi: ABI) -> Result<landlock::RulesetCreated> {
    let strict = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    let mut ruleset = strict.handle_access(AccessFs::from_all(abi))?;
    if abi >= ABI::V6 {
        ruleset = ruleset.scope(Scope::Signal | Scope::AbstractUnixSocket)?;
    }
    Ok(ruleset.create()?)
}

fn confine(grants: Vec<files::Grant>, abi: ABI, network: Network) -> Result<()> {
    let mut ruleset = ruleset(abi)?;
    for (path, access) in grants {
        let possible = if path.is_dir() { AccessFs::from_all } else { AccessFs::from_file };
        let access = access & possible(abi);
        // Most of the toolchains that we know of are not installed.
        if let Some(file) = open_exactly(&path).filter(|_| !access.is_empty()) {
            ruleset = ruleset.add_rule(PathBeneath::new(file, access))?;
        }
    }
    ruleset.restrict_self()?;
    let sockets = if abi >= ABI::V9 { UnixSockets::Allowed } else { UnixSockets::Refused };
    syscalls::filter(sockets, network)?;
    drop_capabilities()
}

/// Another run may have put a link on the way since the path was resolved.
fn open_exactly(path: &Path) -> Option<PathFd> {
    let file = PathFd::new(path).ok()?;
    let opened = std::fs::read_link(format!("/proc/self/fd/{}", file.as_fd().as_raw_fd())).ok()?;
    (opened == path).then_some(file)
}

/// Root keeps only its rights over files, which Landlock bounds. With the others it could read the
/// worker's environment or load a kernel module.
fn drop_capabilities() -> Result<()> {
    let kept = CapabilitySet::DAC_OVERRIDE | CapabilitySet::FOWNER | CapabilitySet::CHOWN;
    let mut sets = capabilities(None)?;
    for set in [&mut sets.effective, &mut sets.permitted, &mut sets.inheritable] {
        *set &= kept;
    }
    Ok(set_capabilities(None, sets)?)
}

#[cfg(test)]
mod tests {
    use std::os::linux::net::SocketAddrExt;
    use std::os::unix::net::{SocketAddr, UnixDatagram, UnixListener, UnixStream};

    use super::*;

    /// A newer kernel enforces an older version's rules as the older kernel would.
    #[test]
    fn every_version_keeps_a_run_from_the_owners_sockets_and_files() {
        let best = version().expect("this test needs Linux 6.2 or later, with Landlock");
        let outside = tempfile::tempdir().unwrap();
        let (file, bus) = (outside.path().join("file"), outside.path().join("bus"));
        let log = outside.path().join("log");
        std::fs::write(&file, "decoy").unwrap();
        let unnamed = SocketAddr::from_abstract_name(bus.as_os_str().as_encoded_bytes()).unwrap();
        let _listening = (
            UnixListener::bind(&bus).unwrap(),
            UnixListener::bind_addr(&unnamed).unwrap(),
            UnixDatagram::bind(&log).unwrap(),
        );
        let crossings = || {
            [
                std::fs::read(&file).is_ok(),
                UnixStream::connect(&bus).is_ok(),
                UnixStream::connect_addr(&unnamed).is_ok(),
                UnixDatagram::pair().and_then(|(one, _)| one.send_to(b"x", &log)).is_ok(),
            ]
        };
        assert_eq!(crossings(), [true; 4]);
        for abi in VERSIONS.into_iter().filter(|&abi| abi <= best) {
            std::thread::scope(|scope| {
                scope.spawn(|| {
                    confine(Vec::new(), abi, Network::Open).unwrap();
                    assert_eq!(crossings(), [false; 4], "{abi:?}");
                    UnixStream::pair().expect("Node and Python talk to their children over these");
                });
            });
        }
    }
}
