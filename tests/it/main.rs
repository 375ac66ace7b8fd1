//! The integration tests, linked as one binary.

mod conformance;
mod emulator;
mod handoff;
mod recovery;
mod support;
mod worker;
