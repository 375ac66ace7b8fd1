//! Times the choice of memory among 10,000 entries: the ranking alone, and from the folder up.

use std::hint::black_box;
use std::time::{Duration, Instant};

use anyhow::Result;
use kbmail::home::Home;
use kbmail::mailbox::{Environment, Location, Need, Plan, set_up};
use kbmail::memory::rank;
use kbmail::protocol::{Layer, Memory, MemoryName};

const ENTRIES: usize = 10_000;

fn main() -> Result<()> {
    // `cargo test --all-targets` runs this too, without the flag.
    if !std::env::args().any(|argument| argument == "--bench") {
        return Ok(());
    }
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(measure())
}

async fn measure() -> Result<()> {
    let last_column = |table: &'static str| table.lines().filter_map(|row| row.rsplit('\t').next());
    let facts: Vec<_> =
        last_column(include_str!("../tests/samples/selector/entries.tsv")).collect();
    let tasks: Vec<_> =
        last_column(include_str!("../tests/samples/selector/queries.tsv")).collect();
    let texts: Vec<_> =
        (0..ENTRIES).map(|n| format!("site{n} {}", facts[n % facts.len()])).collect();

    let scratch = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
    let home = Home::locate(Some(&scratch.path().join("home")))?;
    let plan = Plan {
        name: "daji".parse()?,
        aliases: Vec::new(),
        location: Location::Dir(scratch.path().join("store")),
        language: Default::default(),
    };
    let mailbox = set_up(&home, &Environment::real(), plan).await?.mailbox;
    let (key, id, mut descriptions) = (home.key()?, home.config()?.mailbox.id, Vec::new());
    for (n, text) in texts.into_iter().enumerate() {
        let name = MemoryName {
            id: format!("{n:012x}"),
            date: "20260630".into(),
            about: MemoryName::describe(&text),
            author: mailbox.me().clone(),
            layer: Layer::Shared,
            replaces: None,
            forgets: false,
        };
        descriptions.push(name.about.clone());
        let path = scratch.path().join("store/shared/memory").join(name.to_string());
        let created_at = mailbox.clock().local();
        let memory = Memory { name, workspace: None, source: "bench".into(), created_at, text };
        std::fs::write(path, memory.seal(&key, &id))?;
    }

    let (mut ranking, mut whole) = (Vec::new(), Vec::new());
    for task in tasks {
        let started = Instant::now();
        black_box(rank(task, descriptions.iter().map(String::as_str)));
        ranking.push(started.elapsed());

        let started = Instant::now();
        let catalogue = mailbox.memories().await?;
        let entries: Vec<_> = catalogue.entries().collect();
        for hit in rank(task, entries.iter().map(|entry| &*entry.name.about)).iter().take(5) {
            black_box(catalogue.recall(entries[hit.at], Need::Brief).await?);
        }
        whole.push(started.elapsed());
    }
    println!("| Among {ENTRIES} entries | Median | p95 |\n|---|--:|--:|");
    println!("| Selecting | {} |", summary(ranking));
    println!("| Listing the folder, selecting, and verifying five | {} |", summary(whole));
    Ok(())
}

fn summary(mut times: Vec<Duration>) -> String {
    times.sort();
    let at = |percent: usize| times[times.len() * percent / 100].as_secs_f64() * 1000.0;
    format!("{:.1} ms | {:.1} ms", at(50), at(95))
}
