//! The integration tests, linked as one binary.

mod emulator;
mod handoff;
mod support;
