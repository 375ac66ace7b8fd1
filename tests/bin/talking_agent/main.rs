//! A stand-in for an agent that asks before it acts, alike on every system. It follows the script
//! that `tests/it/support/step.rs` describes.

mod acp;
mod codebuddy;
mod session;
#[path = "../../it/support/step.rs"]
mod step;
mod tools;

use serde_json::Value;

fn main() {
    println!("A banner, which is not JSON.");
    if std::env::args().any(|it| it == "stream-json") { codebuddy::serve() } else { acp::serve() }
}

fn send(message: Value) {
    println!("{message}");
}

/// The agent ends when its input does.
fn receive() -> Value {
    match std::io::stdin().lines().next() {
        Some(line) => serde_json::from_str(&line.unwrap()).unwrap(),
        None => std::process::exit(0),
    }
}
