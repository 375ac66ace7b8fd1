//! Teams of real workers over a faulty sync tool, with every choice drawn from a seed.
//!
//! `KBMAIL_SEEDS=500..600` picks other seeds than the usual ones. See docs/simulation.md.

mod agent;
mod forger;
mod lessons;
mod machine;
mod owners;
mod site;
mod story;
mod sync_tool;
mod verdict;

use std::collections::BTreeMap;
use std::ops::Range;

use self::site::Site;
use self::story::{EVENTS, Story};

const USUAL_SEEDS: Range<u64> = 0..300;

fn chosen_seeds() -> Option<Range<u64>> {
    let typed = std::env::var("KBMAIL_SEEDS").ok()?;
    let number = |text: &str| text.parse().expect("KBMAIL_SEEDS is a seed, or FIRST..END");
    Some(match typed.split_once("..") {
        Some((first, end)) => number(first)..number(end),
        None => number(&typed)..number(&typed) + 1,
    })
}

#[test]
fn every_seed_keeps_the_guarantees() {
    let (mut site, seeds) = (Site::new(), chosen_seeds().unwrap_or(USUAL_SEEDS));
    let (mut seen, mut failures) = (BTreeMap::<_, u64>::new(), Vec::new());
    for seed in seeds.clone() {
        let mut story = Story::new(seed, &mut site);
        if let Err(error) = story.play() {
            if failures.is_empty() {
                println!("Seed {seed}:\n{}", story.diary());
            }
            failures.push(format!("seed {seed}: {error:#}"));
        }
        story.events().into_iter().for_each(|event| *seen.entry(event).or_default() += 1);
    }
    println!("Seeds {seeds:?}: {seen:#?}");
    assert!(failures.is_empty(), "{} seeds failed:\n{}", failures.len(), failures.join("\n"));
    if seeds.count() >= USUAL_SEEDS.count() {
        let missed: Vec<_> = EVENTS.iter().filter(|event| !seen.contains_key(*event)).collect();
        assert!(missed.is_empty(), "no seed had these: {missed:?}");
    }
}

#[test]
fn a_seed_tells_the_same_story_every_time() {
    let tell = |seed, site: &mut Site| {
        let mut story = Story::new(seed, site);
        story.play().unwrap();
        story.diary()
    };
    let mut site = Site::new();
    for seed in 0..10 {
        assert_eq!(tell(seed, &mut site), tell(seed, &mut site));
    }
}
