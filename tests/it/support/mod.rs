//! What the tests stand on.

pub mod bots;
mod chat;
pub mod ima;
pub mod listener;
mod machine;
pub mod mcp_server;
pub mod model;
pub mod site;
mod step;
mod talking;
mod world;

use std::time::{Duration, Instant};

pub use chat::Chat;
pub use machine::{KBMAIL, Machine, agent};
pub use step::{Step, TOKENS};
pub use talking::talking_agent;
pub use world::{World, by_hand, files_below};

/// Runs a test, given as a function of a [`World`], once on each store.
macro_rules! on_both_stores {
    ($($test:ident),+ $(,)?) => {
        mod in_a_directory {
            $(#[test] fn $test() { super::$test(crate::support::World::folder()) })+
        }
        mod on_ima {
            $(#[test] fn $test() { super::$test(crate::support::World::ima()) })+
        }
    };
}
pub(crate) use on_both_stores;

/// Waits for something that another process does. The limit only ends a test that would hang.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < Duration::from_secs(90), "never happened: {what}");
        std::thread::sleep(Duration::from_millis(40));
    }
}
