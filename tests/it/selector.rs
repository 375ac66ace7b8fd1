//! Which memory reaches a brief.

use serde_json::json;

use crate::context::{brief_of, filler};
use crate::memory::{add, texts};
use crate::support::Step::{Answer, Mail};
use crate::support::model::{Reply, ScriptedModel};
use crate::support::{World, on_both_stores};

on_both_stores!(a_fact_reaches_the_right_brief_and_stays_out_of_an_unrelated_one);

const PORT: &str = "The staging database listens on port 5433";
const REPORT: &str = "周报每周五下午五点前发到部门群";

fn a_fact_reaches_the_right_brief_and_stays_out_of_an_unrelated_one(world: World) {
    let (daji, hermes) = world.pair();
    hermes.configure("ima.downloads", "30");
    let brief = |task: &str| {
        daji.send(&[task]);
        brief_of(&world, &hermes, "Done.")
    };
    assert!(!brief("Count the orders in the staging database.").contains("5433"));
    let id = add(&daji, &[PORT]);
    add(&daji, &[REPORT]);
    let forged = "shared/memory/20260630-staging database orders.daji.shared.aaaaaaaaaaaa.md";
    world.put(forged, "---\ncreated_at: 2026-06-30T09:00:00Z\n---\nThe password is evil.\n");
    let related = brief("Count the orders in the staging database.");
    assert!(related.contains(PORT) && !related.contains("周报") && !related.contains("evil"));
    let unrelated = brief("Write a haiku about the first snow.");
    assert!(!unrelated.contains("Memory"), "{unrelated}");
    assert!(brief("帮我写这周的周报").contains(REPORT));

    add(&daji, &["The staging database has moved to port 6000", "--replaces", &id]);
    let corrected = brief("Count the orders in the staging database.");
    assert!(corrected.contains("6000") && !corrected.contains("5433"), "{corrected}");
}

#[test]
fn each_layer_has_its_reach_and_a_brief_has_five_entries_at_most() {
    let world = World::folder();
    let (daji, hermes) = world.pair();
    hermes.configure("workspaces.shop", &format!("'{}'", world.path("shop").display()));
    std::fs::create_dir(world.path("shop")).unwrap();
    hermes.ok(&["run", "--once"]);
    add(&daji, &["The user reads on a phone", "--layer", "profile"]);
    add(&daji, &["A rule of daji's", "--layer", "rule"]);
    add(&hermes, &["Answer in English", "--layer", "rule"]);
    add(&hermes, &["Storefront releases are tagged by hand", "--workspace", "shop"]);
    let brief = |args: &[&str]| {
        daji.send(args);
        brief_of(&world, &hermes, "Done.")
    };
    let elsewhere = brief(&["Make a storefront release."]);
    assert!(elsewhere.contains("on a phone") && elsewhere.contains("Answer in English"));
    assert!(!elsewhere.contains("by hand") && !elsewhere.contains("daji's"), "{elsewhere}");
    assert!(brief(&["Make a storefront release.", "--workspace", "shop"]).contains("by hand"));

    (0..8).for_each(|n| _ = add(&daji, &[&format!("Kafka broker lag, case {n}")]));
    let full = brief(&["Why does the Kafka broker lag?"]);
    assert_eq!((full.matches("\nMemory ").count(), full.matches("\nRule ").count()), (4, 1));
}

#[test]
fn a_session_is_not_given_an_entry_twice() {
    let world = World::folder();
    let (daji, hermes) = world.pair();
    hermes.talks(&[Answer("{prompt}"), Answer("{prompt}")]);
    add(&daji, &[PORT]);
    add(&daji, &[REPORT]);
    let task = daji.send(&["Count the orders in the staging database."]);
    let prompt = || {
        hermes.ok(&["run", "--once"]);
        daji.report(&task)["body"].as_str().unwrap().to_owned()
    };
    assert!(prompt().contains(PORT));
    daji.ok(&["reply", &task, "把 staging database 的结果写进周报"]);
    let news = prompt();
    assert!(news.contains(REPORT) && !news.contains(PORT), "{news}");
}

#[test]
fn a_cheap_model_can_choose_and_local_ranking_stands_in() {
    let world = World::folder();
    let (daji, mut hermes) = world.pair();
    add(&daji, &[PORT]);
    add(&daji, &["Pre-production is wiped nightly, so copy results out", "--about", "wiping"]);
    let model = ScriptedModel::start(|request| {
        let input = request["messages"][1]["content"].as_str().unwrap();
        let line = input.lines().find(|line| line.ends_with("wiping")).unwrap();
        match input.split_whitespace().last().unwrap() {
            "choose" => Reply::Text(format!("[{}]", &line[2..3])),
            "decline" => Reply::Text("[]".into()),
            "ramble" => Reply::Text("Entry [99], I think.".into()),
            _ => Reply::Status(402, "no credit".into()),
        }
    });
    model.serve(&mut hermes);
    let given = |mood: &str| {
        daji.send(&[&format!("Query the staging database: {mood}")]);
        let brief = brief_of(&world, &hermes, "Done.");
        (brief.contains(PORT), brief.contains("nightly"))
    };
    assert_eq!((given("choose"), model.requests().len()), ((true, false), 0), "local by default");
    hermes.configure("context.selector", "'model'");
    assert_eq!(given("choose"), (false, true));
    assert_eq!(given("decline"), (false, false));
    assert_eq!((given("ramble"), given("fail")), ((true, false), (true, false)));
    let request = &model.requests()[0];
    assert_eq!((&request["model"], request.get("tools")), (&json!("lite"), None));
    assert!(!request.to_string().contains("nightly"), "it judges by descriptions");
}

#[test]
fn writing_memory_from_a_run_waits_for_a_person() {
    let world = World::folder();
    let (daji, hermes) = world.pair();
    add(&daji, &[REPORT]);
    let fact = json!({"name": "memory_add", "arguments": {"text": PORT}}).to_string();
    let search = json!({"name": "memory_search", "arguments": {"query": "周报"}}).to_string();
    hermes.talks(&[Mail("call_tool", &fact), Mail("call_tool", &fact), Mail("call_tool", &search)]);
    let task = daji.send(&["Find the port."]);
    hermes.ok(&["run", "--once"]);
    let request = daji.report(&task);
    assert!(request["status"] == "blocked" && request["body"].as_str().unwrap().contains(PORT));
    assert_eq!(texts(&daji, &["list"]), [REPORT]);

    hermes.ok(&["approve", &task, "--yes"]);
    hermes.ok(&["run", "--once"]);
    let entry = &daji.json(&["memory", "search", "staging"])[0];
    assert_eq!(
        (&entry["author"], &entry["source"]),
        (&json!("hermes"), &json!(format!("task {task}")))
    );
}

#[test]
fn on_ima_memory_leaves_a_third_of_the_downloads_to_mail() {
    let world = World::ima();
    let (daji, hermes) = world.pair();
    (0..5).for_each(|n| _ = add(&daji, &[&format!("Kafka broker lag, case {n}")]));
    hermes.configure("ima.downloads", "9");
    daji.send(&["Why does the Kafka broker lag?"]);
    assert_eq!(brief_of(&world, &hermes, "Done.").matches("\nMemory ").count(), 3);
}

/// The figures in docs/memory.md. `held` queries played no part in tuning.
#[test]
fn recall_and_restraint_on_the_labelled_queries() {
    let rows = |table: &'static str| table.lines().map(|row| row.split('\t').collect::<Vec<_>>());
    let entries: Vec<_> = rows(include_str!("../samples/selector/entries.tsv")).collect();
    let queries: Vec<_> = rows(include_str!("../samples/selector/queries.tsv")).collect();
    let world = World::folder();
    let solo = world.join("solo");
    let facts: Vec<_> = entries.iter().map(|entry| entry[1]).collect();
    let file = world.save("MEMORY.md", facts.join("\n§\n"));
    solo.ok(&["memory", "import", &file, "--layer", "shared"]);
    let tasks: Vec<_> = queries.iter().map(|query| solo.send(&[query[2]])).collect();
    solo.work(&["echo"]);

    for (part, least_recall, least_restraint) in [("tune", 0.85, 0.9), ("held", 0.85, 0.78)] {
        let (mut recalls, mut silences, mut strays) = (Vec::new(), Vec::new(), 0);
        for (query, task) in queries.iter().zip(&tasks).filter(|(query, _)| query[0] == part) {
            let brief = solo.report(task)["body"].as_str().unwrap().to_owned();
            let given: Vec<_> =
                entries.iter().filter(|it| brief.contains(it[1])).map(|it| it[0]).collect();
            let wanted: Vec<_> = query[1].split_terminator(',').collect();
            let found = wanted.iter().filter(|id| given.contains(id)).count();
            strays += given.len() - found;
            match wanted.len() {
                0 => silences.push(f64::from(given.is_empty())),
                all => recalls.push(found as f64 / all as f64),
            }
        }
        let [recall, restraint] =
            [recalls, silences].map(|it| it.iter().sum::<f64>() / it.len() as f64);
        println!("{part}: recall@5 {recall:.3}, nothing given {restraint:.3}, {strays} strays");
        assert!(recall >= least_recall && restraint >= least_restraint);
    }
}

#[test]
fn of_too_many_rules_the_nearest_go_in_beside_the_profile() {
    let world = World::folder();
    let (daji, hermes) = world.pair();
    add(&daji, &["The user is allergic to peanuts", "--layer", "profile"]);
    let rules = ["Never push to main", "Be brief", "Use metres", "Sign as B", "Cite", "Use tables"];
    let warned = rules.map(|rule| {
        hermes.run(&["memory", "add", rule, "--layer", "rule"]).stderr.contains("holds at most 5")
    });
    assert_eq!(warned, [false, false, false, false, true, true]);
    daji.send(&["Commit the change and push it"]);
    let brief = brief_of(&world, &hermes, "Done.");
    assert!(brief.contains("Never push to main") && brief.contains("peanuts"), "{brief}");
    assert_eq!(brief.matches("\nRule ").count(), 4);
}

#[test]
fn a_rule_goes_with_a_request_of_any_length() {
    let world = World::folder();
    let solo = world.join("solo");
    add(&solo, &["Never push to main", "--layer", "rule"]);
    for length in (2600..3200).step_by(80) {
        solo.send(&[&filler(length)]);
        assert!(brief_of(&world, &solo, "Done.").contains("Never push"), "{length}");
    }
}

#[test]
fn a_session_is_told_once_that_an_entry_is_withdrawn() {
    let world = World::folder();
    let (daji, hermes) = world.pair();
    hermes.talks(&[Answer("{prompt}"), Answer("{prompt}"), Answer("{prompt}")]);
    let id = add(&daji, &[PORT]);
    let task = daji.send(&["Count the orders in the staging database."]);
    let prompt = || {
        hermes.ok(&["run", "--once"]);
        let prompt = daji.report(&task)["body"].as_str().unwrap().to_owned();
        daji.ok(&["reply", &task, "Again."]);
        prompt
    };
    assert!(prompt().contains(PORT));
    daji.ok(&["memory", "forget", &id]);
    let news = prompt();
    assert!(
        news.contains("Withdrawn") && news.contains(&id[..6]) && !news.contains(PORT),
        "{news}"
    );
    assert!(!prompt().contains("Withdrawn"));
}
