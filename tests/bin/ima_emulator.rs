//! Serves the IMA emulator on loopback, for trying the command line or another client against it.
//!
//! Prints one line of JSON with the address and the credentials, then runs until standard input
//! closes, so that it cannot outlive the program that started it. A line of input names an action,
//! and is answered with the number of its calls.

use std::io::{self, Write};

// Most of the module exists for tests that steer the emulator from inside the process.
#[allow(dead_code, unused_imports)]
#[path = "../it/support/ima/mod.rs"]
mod ima;
#[path = "../it/support/listener.rs"]
mod listener;

fn main() -> io::Result<()> {
    let emulator = ima::Emulator::new(ima::Options::default());
    let server = emulator.serve();
    let greeting = serde_json::json!({
        "url": server.url(),
        "client_id": ima::CLIENT_ID,
        "api_key": ima::API_KEY,
        "base_id": ima::BASE_ID,
        "base_name": ima::BASE_NAME,
    });
    writeln!(io::stdout(), "{greeting}")?;
    io::stdout().flush()?;
    io::stdin()
        .lines()
        .try_for_each(|action| writeln!(io::stdout(), "{}", emulator.calls(&action?)))
}
