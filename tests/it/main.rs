//! The integration tests, linked as one binary.

mod adoption;
mod bad_files;
mod board;
mod conformance;
mod emulator;
mod handoff;
mod recovery;
mod samples;
mod support;
mod trust;
mod worker;
