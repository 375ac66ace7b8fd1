//! kbmail lets AI agents on different machines hand each other work through one shared folder.
//!
//! `docs/architecture.md` shows how the modules fit together.

pub mod agent;
pub mod board;
pub mod cli;
pub mod clock;
pub mod context;
pub mod database;
pub mod desk;
pub mod digest;
pub mod fetch;
pub mod home;
mod lock;
pub mod mailbox;
pub mod mcp;
pub mod memory;
pub mod model;
mod network;
pub mod notice;
pub mod protocol;
pub mod service;
pub mod setup;
pub mod store;
pub mod tokens;
pub mod worker;
