//! Times the built-in agent from the start of a `kbmail` process to its first request.
//!
//! `cargo bench --bench builtin` prints a Markdown table. The model is a socket on loopback.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

const SAMPLES: usize = 40;
const ANSWER: &str = r#"{"choices": [{"message": {"content": "Done."}}]}"#;

fn main() -> Result<()> {
    // `cargo test --all-targets` runs this too, without the flag.
    if !std::env::args().any(|argument| argument == "--bench") {
        return Ok(());
    }
    let scratch = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
    let project = scratch.path().join("project");
    fs_err::create_dir(&project)?;
    let kbmail = |arguments: &[&str]| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_kbmail"));
        command.args(arguments).env("KBMAIL_HOME", scratch.path().join("home"));
        // Cargo sets the first, and it has the loader search several more folders at every start.
        command.env_remove("LD_LIBRARY_PATH").env_remove("OPENAI_API_KEY").current_dir(&project);
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        command
    };
    let finish = |arguments: &[&str]| {
        ensure!(kbmail(arguments).status()?.success(), "`kbmail {}` failed", arguments[0]);
        Ok(())
    };
    let model = TcpListener::bind("127.0.0.1:0")?;
    let url = format!("http://{}/v1", model.local_addr()?);
    finish(&["init", "hermes", "--dir", "../store"])?;
    finish(&["setup", "builtin", "--base-url", &url, "--model", "m", "--no-trial"])?;

    let time = |arguments: &[&str]| -> Result<Duration> {
        let started = Instant::now();
        let mut process = kbmail(arguments).spawn()?;
        let arrived = answer(&model)?;
        ensure!(process.wait()?.success(), "`kbmail {}` failed", arguments[0]);
        Ok(arrived - started)
    };
    println!("| To the first request, from the start of | Median | p95 |\n|---|--:|--:|");
    row("`ask`", || time(&["ask", "Say done"]))?;
    row("`run --once`, with a task waiting", || {
        finish(&["send", "--to", "hermes", "Say done"]).and_then(|()| time(&["run", "--once"]))
    })?;
    let mut worker = kbmail(&["run"]).spawn()?;
    let timed = row("`send`, with a worker running", || {
        time(&["send", "--to", "hermes", "--wait", "Say done"])
    });
    worker.kill()?;
    worker.wait()?;
    timed
}

fn row(name: &str, once: impl Fn() -> Result<Duration>) -> Result<()> {
    once()?;
    let mut samples = (0..SAMPLES).map(|_| once()).collect::<Result<Vec<_>>>()?;
    samples.sort();
    let at = |percent: usize| samples[(SAMPLES * percent).div_ceil(100) - 1].as_secs_f64() * 1e3;
    println!("| {name} | {:.1} ms | {:.1} ms |", at(50), at(95));
    Ok(())
}

/// Gives the time at which the whole request had come.
fn answer(model: &TcpListener) -> Result<Instant> {
    let mut stream = BufReader::new(model.accept()?.0);
    let head: Vec<_> =
        (&mut stream).lines().map_while(|line| line.ok().filter(|it| !it.is_empty())).collect();
    let length = head.iter().find_map(|line| line.strip_prefix("content-length: "));
    stream.read_exact(&mut vec![0; length.context("the request has no length")?.parse()?])?;
    let arrived = Instant::now();
    write!(stream.get_mut(), "HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n{ANSWER}")?;
    Ok(arrived)
}
