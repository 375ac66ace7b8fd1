//! Hooks and notices: telling local programs and group chats what has happened.

mod channel;
mod herald;
mod service;
mod text;
mod veto;

pub use channel::{Trial, notify};
pub use herald::Herald;
pub use veto::veto;
