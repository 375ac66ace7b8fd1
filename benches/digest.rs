//! Times `kbmail digest` on 100 feeds of 100 new items each, from five slow loopback hosts.
//!
//! `cargo bench --bench digest` prints a Markdown table. Memory is measured on Linux only.

use std::net::{Ipv4Addr, SocketAddr};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use axum::Router;
use http::Uri;
use tokio::net::TcpListener;

const FEEDS: u64 = 100;
const ITEMS: usize = 100;
const HOSTS: u8 = 5;
const DELAY: Duration = Duration::from_millis(200);
const SAMPLES: usize = 5;

fn main() -> Result<()> {
    // `cargo test --all-targets` runs this too, without the flag.
    if !std::env::args().any(|argument| argument == "--bench") {
        return Ok(());
    }
    let feeds: Vec<_> = (0..FEEDS).map(feed).collect();
    let megabytes = feeds.iter().map(String::len).sum::<usize>() as f64 / 1e6;
    let hosts = serve(feeds)?;
    let mut samples = (0..SAMPLES).map(|_| measure(&hosts)).collect::<Result<Vec<_>>>()?;
    samples.sort();
    let peak = samples.iter().filter_map(|&(_, peak)| peak).max();
    println!(
        "| Feeds | Items | Size | Median | Slowest | Peak memory |\n|--:|--:|--:|--:|--:|--:|"
    );
    println!(
        "| {FEEDS} | {} | {megabytes:.1} MB | {:.2?} | {:.2?} | {} |",
        FEEDS as usize * ITEMS,
        samples[SAMPLES / 2].0,
        samples[SAMPLES - 1].0,
        peak.map_or("not measured".to_owned(), |kibibytes| format!("{} MiB", kibibytes / 1024))
    );
    Ok(())
}

/// Every other feed is in Chinese. No headline holds a figure, which is the slow case for merging.
fn feed(number: u64) -> String {
    let mut random = fastrand::Rng::with_seed(number);
    let mut words = |count: usize| -> String {
        let word = |_| match number % 2 {
            0 => (0..6).map(|_| random.lowercase()).chain([' ']).collect::<String>(),
            _ => (0..2).map(|_| random.char('一'..'怀')).collect(),
        };
        (0..count).map(word).collect()
    };
    let now = chrono::Utc::now().to_rfc2822();
    let items = (0..ITEMS).map(|item| {
        format!(
            "<item><title>{}</title><link>/story/{number}/{item}?utm_source=rss</link><pubDate>{now}\
             </pubDate><description><![CDATA[<p>{}</p>]]></description></item>",
            words(9),
            words(60)
        )
    });
    let items: String = items.collect();
    format!("<rss version='2.0'><channel><title>Feed {number}</title>{items}</channel></rss>")
}

fn serve(feeds: Vec<String>) -> Result<Vec<SocketAddr>> {
    let feeds: &'static [String] = feeds.leak();
    let router = Router::new().fallback(move |uri: Uri| async move {
        tokio::time::sleep(DELAY).await;
        uri.path()[1..].parse().map_or("A story", |number: usize| &feeds[number])
    });
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let mut hosts = Vec::new();
    for last in 1..=HOSTS {
        // macOS has only the one loopback address, so there the hosts differ by their ports.
        let address = Ipv4Addr::new(127, 0, 0, if cfg!(target_os = "macos") { 1 } else { last });
        let listener = runtime.block_on(TcpListener::bind((address, 0)))?;
        hosts.push(listener.local_addr()?);
        runtime.spawn(axum::serve(listener, router.clone()).into_future());
    }
    std::thread::spawn(move || runtime.block_on(std::future::pending::<()>()));
    Ok(hosts)
}

/// One digest in a new home: how long it took, and the most memory that it held, in KiB.
fn measure(hosts: &[SocketAddr]) -> Result<(Duration, Option<u64>)> {
    let scratch = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
    let (config, result) = (scratch.path().join("home/config.toml"), scratch.path().join("result"));
    let kbmail = |arguments: &[&str]| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_kbmail"));
        command
            .current_dir(&scratch)
            .args(["--home", "home"])
            .args(arguments)
            .stderr(Stdio::null());
        command
    };
    ensure!(kbmail(&["init", "daji", "--dir", "store"]).output()?.status.success(), "init failed");
    let sources = (0..FEEDS).zip(hosts.iter().cycle());
    let sources = sources
        .map(|(number, host)| format!("[[digest.sources]]\nurl = 'http://{host}/{number}'\n"));
    std::fs::write(&config, std::fs::read_to_string(&config)? + &sources.collect::<String>())?;

    let started = Instant::now();
    let mut child =
        kbmail(&["digest", "--json"]).stdout(std::fs::File::create(&result)?).spawn()?;
    let mut peak = None;
    while child.try_wait()?.is_none() {
        peak = peak.max(high_water_mark(child.id()));
        std::thread::sleep(Duration::from_millis(5));
    }
    let took = started.elapsed();
    let digest: serde_json::Value = serde_json::from_slice(&std::fs::read(result)?)?;
    let read = digest["sources"].as_array().into_iter().flatten().filter(|it| it["new"] == ITEMS);
    ensure!(read.count() as u64 == FEEDS, "not every feed was read");
    ensure!(digest["sections"][0]["items"][0]["checked"] == true, "no link was checked");
    Ok((took, peak))
}

fn high_water_mark(process: u32) -> Option<u64> {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    status.split_once("VmHWM:")?.1.split_whitespace().next()?.parse().ok()
}
