//! Times whole `kbmail` processes on a directory, as an agent that calls them would.
//!
//! `cargo bench` prints a Markdown table. The mailbox is made under `target/`, since the system's
//! temporary folder may be in memory, where a sync to disk costs nothing.

use std::io::Read;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use kbmail::home::Home;
use kbmail::protocol::{Draft, FileName, Message, Round, Status, TaskId};
use kbmail::store::{Area, Shelf};

const SIZES: [u32; 2] = [100, 10_000];
const TASKS_A_DAY: u32 = 50;
const SAMPLES: usize = 100;
/// A slow command gets fewer samples, but no fewer than this.
const FEWEST_SAMPLES: usize = 20;
const BUDGET: Duration = Duration::from_secs(5);
/// Long enough for a `wait` to have started waiting.
const HEAD_START: Duration = Duration::from_millis(40);

type Row = (&'static str, Vec<Duration>);

fn main() -> Result<()> {
    // `cargo test --all-targets` runs this too, without the flag.
    if !std::env::args().any(|argument| argument == "--bench") {
        return Ok(());
    }
    let [small, large] = SIZES.map(measure);
    let [few, many] = SIZES;
    println!("| Command | {few} tasks: median | p95 | {many} tasks: median | p95 |");
    println!("|---|--:|--:|--:|--:|");
    for ((name, small), (_, large)) in small?.into_iter().zip(large?) {
        println!("| {name} | {} | {} |", summary(small), summary(large));
    }
    Ok(())
}

fn measure(tasks: u32) -> Result<Vec<Row>> {
    eprintln!("Setting up {tasks} finished tasks");
    let scratch = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
    let [daji, hermes] = ["daji", "hermes"].map(|name| Agent::join(scratch.path(), name));
    let (daji, hermes) = (daji?, hermes?);
    daji.time(&["trust", "hermes", "--yes"])?;
    hermes.time(&["trust", "daji", "--yes"])?;
    let middle = fill(&daji.0, &hermes.0, tasks)?.to_string();
    daji.time(&["inbox"])?;
    hermes.time(&["inbox"])?;
    // Otherwise the first syncs to disk would pay for the set-up's writes.
    #[cfg(unix)]
    rustix::fs::sync();

    eprintln!("Timing");
    let no_worker = sample(|| daji.time(&["list"]))?;
    let _workers = [daji.start(&["run"])?, hermes.start(&["run"])?];
    std::thread::sleep(HEAD_START * 10);
    daji.time(&["ping", "hermes"])?;

    let text = body(0);
    let time = |arguments: &[&str]| sample(|| daji.time(arguments));
    let wake = || {
        let mut waiting = hermes.start(&["wait", "--timeout", "60"])?;
        let mut printed = waiting.0.stdout.take().context("it has no stdout")?;
        std::thread::sleep(HEAD_START);
        let started = Instant::now();
        let mut sending = daji.start(&["send", &text])?;
        printed.read_exact(&mut [0]).context("`wait` printed nothing")?;
        let taken = started.elapsed();
        ensure!(sending.0.wait()?.success() && waiting.0.wait()?.success(), "a command failed");
        Ok(taken)
    };
    // The commands that add tasks come last.
    Ok(vec![
        ("`--version` (start-up alone)", time(&["--version"])?),
        ("`list`, newest 20", time(&["list"])?),
        ("`list --limit 0`", time(&["list", "--limit", "0"])?),
        ("`list` with no worker", no_worker),
        ("`show`", time(&["show", &middle])?),
        ("`search`, one hit", time(&["search", &format!("job-{}:", tasks / 2)])?),
        ("`status`", time(&["status"])?),
        ("send to wake", sample(wake)?),
        ("`send`, durable", time(&["send", &text])?),
    ])
}

/// Writes each task's handoff, receipt and report. Gives the id of the one in the middle.
fn fill(opener: &Home, assignee: &Home, tasks: u32) -> Result<TaskId> {
    let (config, other) = (opener.config()?, assignee.config()?);
    let (keys, names) = ([opener.key()?, assignee.key()?], [config.name, other.name]);
    let top = config.mailbox.dir.context("the mailbox is no directory")?;
    let now = chrono::Local::now().fixed_offset();
    let mut ids = Vec::new();
    for number in 0..tasks {
        let time = now - chrono::Days::new(((tasks - 1 - number) / TASKS_A_DAY + 1).into());
        let task = TaskId::generated(time.date_naive(), &config.letter, number % TASKS_A_DAY + 1)?;
        let mut handoff = None;
        for (by, status) in [(0, Status::Pending), (1, Status::Running), (1, Status::Done)] {
            let sender = names[by].clone();
            let name =
                FileName { task: task.clone(), round: Round::FIRST, sender, status, note: None };
            let text = if status == Status::Running { "Started.".into() } else { body(number) };
            let draft = Draft { re: handoff, ..Draft::new(name, names[1 - by].clone(), text) };
            let sealed = draft.seal(&keys[by], &config.mailbox.id, time.into())?;
            handoff.get_or_insert(Message::parse_history(&sealed.name, &sealed.text).hash);
            let place = Shelf::from(Area::of(status)).path_of(&sealed.name.to_string());
            fs_err::write(top.join(place), sealed.text)?;
        }
        ids.push(task);
    }
    Ok(ids.swap_remove(ids.len() / 2))
}

/// 1 KiB.
fn body(number: u32) -> String {
    let mut text = format!("# job-{number}: summarise the build failures\n");
    text += &"At most five items, each with a link to its log.\n".repeat(21);
    text.truncate(1024);
    text
}

fn sample(mut once: impl FnMut() -> Result<Duration>) -> Result<Vec<Duration>> {
    once()?;
    let (started, mut samples) = (Instant::now(), Vec::new());
    while samples.len() < if started.elapsed() < BUDGET { SAMPLES } else { FEWEST_SAMPLES } {
        samples.push(once()?);
    }
    Ok(samples)
}

fn summary(mut samples: Vec<Duration>) -> String {
    samples.sort();
    let at = |percent: usize| samples[(samples.len() * percent).div_ceil(100) - 1].as_secs_f64();
    format!("{:.1} ms | {:.1} ms", at(50) * 1e3, at(95) * 1e3)
}

struct Agent(Home);

impl Agent {
    fn join(scratch: &Path, name: &str) -> Result<Self> {
        let agent = Self(Home::locate(Some(&scratch.join(name)))?);
        agent.time(&["init", name, "--dir", &scratch.join("store").to_string_lossy()])?;
        Ok(agent)
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_kbmail"));
        command.args(arguments).env("KBMAIL_HOME", self.0.dir()).stdin(Stdio::null());
        // Cargo sets this, and it has the loader search several more folders at every start.
        command.env_remove("LD_LIBRARY_PATH");
        command
    }

    /// From before the process starts until it has ended and all its output is read.
    fn time(&self, arguments: &[&str]) -> Result<Duration> {
        let (mut command, started) = (self.command(arguments), Instant::now());
        let output = command.output()?;
        let taken = started.elapsed();
        let said = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "`kbmail {}` failed: {said}", arguments[0]);
        Ok(taken)
    }

    fn start(&self, arguments: &[&str]) -> Result<Process> {
        Ok(Process(self.command(arguments).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?))
    }
}

/// Ends when dropped.
struct Process(Child);

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}
