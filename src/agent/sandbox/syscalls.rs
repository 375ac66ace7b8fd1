//! Closes the ways out that Landlock leaves open.

use std::collections::BTreeMap;

use anyhow::Result;
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};

use super::Network;

/// Through the session bus or Docker's socket, a run could start a program outside the sandbox.
#[derive(PartialEq)]
pub enum UnixSockets {
    /// Landlock decides which can be reached.
    Allowed,
    /// It cannot yet, so there are only connected pairs.
    Refused,
}

/// Binds this thread and what it starts. A program built for another processor is killed.
pub fn filter(sockets: UnixSockets, network: Network) -> Result<()> {
    use SeccompCmpOp::{Eq, MaskedEq, Ne};
    // An empty list refuses the call whatever its arguments.
    let mut refused = BTreeMap::from([
        // Typing into the owner's terminal.
        (libc::SYS_ioctl, vec![when(1, Eq, libc::TIOCSTI as _)?]),
        // The kernel's keyrings.
        (libc::SYS_keyctl, vec![]),
        (libc::SYS_add_key, vec![]),
        (libc::SYS_request_key, vec![]),
    ]);
    let mut families = Vec::new();
    if network == Network::Closed {
        families.push(when(0, Ne, libc::AF_UNIX)?);
    }
    if sockets == UnixSockets::Refused {
        families.push(when(0, Eq, libc::AF_UNIX)?);
        // One of a pair of datagram sockets can still send to any address. Raw means the same.
        let datagrams = [libc::SOCK_DGRAM, libc::SOCK_RAW].map(|kind| when(1, MaskedEq(0xf), kind));
        refused.insert(libc::SYS_socketpair, datagrams.into_iter().collect::<Result<_>>()?);
    }
    if !families.is_empty() {
        // io_uring opens sockets without a call that this filter would see.
        refused.extend([(libc::SYS_socket, families), (libc::SYS_io_uring_setup, vec![])]);
    }
    if cfg!(target_arch = "x86_64") {
        // The x32 interface has the same calls under other numbers.
        let x32 = |call| 0x4000_0000 | if call == libc::SYS_ioctl { 514 } else { call };
        refused.extend(refused.clone().into_iter().map(|(call, rules)| (x32(call), rules)));
    }
    let refusal = SeccompAction::Errno(libc::EACCES as u32);
    let processor = std::env::consts::ARCH.try_into()?;
    let refused = refused.into_iter().map(|(call, rules)| (call as _, rules)).collect();
    let filter = SeccompFilter::new(refused, SeccompAction::Allow, refusal, processor)?;
    Ok(seccompiler::apply_filter(&BpfProgram::try_from(filter)?)?)
}

fn when(argument: u8, is: SeccompCmpOp, value: libc::c_int) -> Result<SeccompRule> {
    let condition = SeccompCondition::new(argument, SeccompCmpArgLen::Dword, is, value as u64)?;
    Ok(SeccompRule::new(vec![condition])?)
}
