//! The integration tests, linked as one binary.

mod adoption;
mod approvals;
mod archiving;
mod bad_files;
mod board;
mod builtin;
mod by_hand;
mod channel;
mod conformance;
mod context;
mod digest;
mod docs;
mod emulator;
mod evidence;
mod handoff;
mod ima_commands;
mod ima_day;
mod ima_faults;
mod leases;
mod lost_machine;
mod mcp;
mod memory;
mod model;
mod notices;
mod plans;
mod policy;
mod private;
mod recovery;
mod resume;
mod roles;
mod runners;
mod samples;
#[cfg(target_os = "linux")]
mod sandbox;
mod schedules;
mod seeded;
mod selector;
#[cfg(unix)]
mod service;
mod setup;
mod simulation;
mod support;
mod tokens;
mod trust;
mod ungated;
mod worker;
