//! The budget, compaction, and the advice on wording. Tokens are counted by the real o200k.

use serde_json::json;

use crate::memory::add;
use crate::support::model::{Reply, ScriptedModel};
use crate::support::{Machine, Step, World, by_hand, on_both_stores};

on_both_stores!(thirty_rounds_stay_within_the_budget_and_keep_the_first_constraints);

pub const GOAL: &str = "# 迁移订单服务 to the new cluster\n\nConstraints:\n- Never touch the `billing` \
                        schema.\n- 停机时间不得超过 90 秒。";

pub fn o200k(text: &str) -> usize {
    tiktoken_rs::o200k_base_singleton().encode_ordinary(text).len()
}

pub fn report(round: usize) -> String {
    format!(
        "Moved shard {round} and checked its row counts.\nThe copy failed once with a lock \
         timeout; fixed by lowering `batch_size` in conf/shard{round}.toml.\n{}\nStill to do: \
         shard {}.",
        format!("第 {round} 个分片的抽样结果与源库一致，延迟也在预期范围内。").repeat(8),
        round + 1
    )
}

/// Runs the task that is due with an agent that answers `report`, and gives its brief.
pub fn brief_of(world: &World, machine: &Machine, report: &str) -> String {
    let brief = world.path("brief").display().to_string();
    _ = std::fs::remove_file(&brief);
    machine.work(&["keep-brief", &brief, "print", &world.save("report", report)]);
    std::fs::read_to_string(brief).unwrap()
}

/// Gives the task and the briefs of its rounds.
pub fn converse(
    world: &World,
    daji: &Machine,
    hermes: &Machine,
    rounds: usize,
) -> (String, Vec<String>) {
    for machine in [daji, hermes].into_iter().filter(|_| world.is_ima()) {
        for quota in ["downloads", "searches", "listings"] {
            machine.configure(&format!("ima.{quota}"), "1000");
        }
    }
    let task = daji.send(&[GOAL]);
    let mut briefs = vec![brief_of(world, hermes, &report(1))];
    for round in 2..=rounds {
        daji.report(&task);
        let rule = if round == 3 { " From now on, copy at night only." } else { "" };
        daji.ok(&["reply", &task, &format!("Go on with shard {round}.{rule}")]);
        briefs.push(brief_of(world, hermes, &report(round)));
    }
    (task, briefs)
}

fn has_goal(brief: &str) -> bool {
    brief.replace("\n> ", "\n").contains(GOAL)
}

fn thirty_rounds_stay_within_the_budget_and_keep_the_first_constraints(world: World) {
    let (daji, hermes) = world.pair();
    add(&daji, &["The new cluster is reached through bastion-2"]);
    let (task, briefs) = converse(&world, &daji, &hermes, 30);
    for (brief, round) in briefs.iter().zip(1..) {
        assert!(o200k(brief) <= 3000, "round {round} has {} tokens", o200k(brief));
        assert!(has_goal(brief) && brief.contains("bastion-2"), "{brief}");
        assert!(round < 3 || brief.contains("From now on, copy at night only."), "{brief}");
    }
    let largest = briefs.iter().map(|brief| o200k(brief)).max().unwrap();
    println!("largest brief: {largest}; mail: {}", daji.json(&["show", &task])["spend"]["mail"]);
    assert!(briefs[2].replace("\n> ", "\n").contains(&report(1)), "far from the budget");
    let last = briefs[29].replace("\n> ", "\n");
    for part in ["Key concepts: batch_size", "conf/shard29.toml", "Errors and fixes", "Solved"] {
        assert!(last.contains(part), "{part}");
    }
    assert!(last.contains("The sender's messages") && last.contains("Pending:\n- (29) Still"));
    assert!(last.contains(&format!("Current work:\n- (29) {}", report(29))));
    assert!(last.ends_with("Go on with shard 30.\n"));
    assert!(world.text(&format!("{task}-01-hermes-done.md")).contains(&report(1)));
    let history = hermes.files().into_iter().find(|(path, _)| path.ends_with("kbmail-history.md"));
    assert!(String::from_utf8(history.unwrap().1).unwrap().contains("Moved shard 1 and"));

    assert!(daji.report(&task)["note"].as_str().unwrap().contains("Over budget"));
    assert_eq!(daji.json(&["show", &task])["spend"]["over_budget"], true);
    assert!(daji.ok(&["status"]).contains(&format!("Over budget\n  {task}")));
    assert!(daji.run(&["reply", &task, "One more."]).stderr.contains("Over budget"));
}

#[test]
fn the_framing_is_at_most_150_tokens() {
    let world = World::folder();
    let (daji, hermes) = world.pair();
    daji.send(&["X"]);
    let brief = brief_of(&world, &hermes, "Done.");
    println!("framing: {}", o200k(&brief));
    assert!(o200k(&brief) <= 150, "{} tokens", o200k(&brief));
    assert!(brief.contains("no greetings") && brief.contains("QUESTION:"));
}

#[test]
fn the_budget_and_the_threshold_are_the_owners() {
    for (key, value, most) in [("budget", "1000", 1000), ("compact_at", "0.4", 1400)] {
        let world = World::folder();
        let (daji, hermes) = world.pair();
        hermes.configure(&format!("context.{key}"), value);
        let last = converse(&world, &daji, &hermes, 7).1.remove(6);
        assert!(o200k(&last) <= most && has_goal(&last) && last.contains("Summary of"), "{last}");
        hermes.configure("context.compact_at", "80");
        assert!(hermes.fails(&["list"]).contains("between 0 and 1"));
    }
}

#[test]
fn a_request_past_the_budget_goes_whole_once_and_then_keeps_its_constraints() {
    let world = World::folder();
    let (daji, hermes) = world.pair();
    let log: String = (0..900).map(|n| format!("worker {n} started in {} ms\n", n * 7)).collect();
    let text = format!("Find the slowest worker.\n{log}Do not restart any of them.");
    let sent = daji.run(&["send", "--file", &world.save("long.md", &text)]);
    assert!(sent.stderr.contains("Over budget"), "{sent:?}");
    assert!(brief_of(&world, &hermes, "Worker 899.").contains(&text));
    daji.ok(&["reply", sent.stdout.trim(), "And the fastest?"]);
    let brief = brief_of(&world, &hermes, "Worker 0.");
    assert!(o200k(&brief) <= 3000);
    for kept in
        ["Find the slowest worker.", "Do not restart any of them.", "Worker 899.", "Unabridged"]
    {
        assert!(brief.contains(kept), "{brief}");
    }
}

#[test]
fn many_dependencies_share_the_budget() {
    let world = World::folder();
    let solo = world.join("solo");
    let tasks: Vec<_> = (0..12).map(|n| solo.send(&[&format!("Part {n}")])).collect();
    solo.work(&["print", &world.save("long", report(1))]);
    let after = tasks.iter().flat_map(|task| ["--after", task]);
    solo.send(&after.chain(["Put them together."]).collect::<Vec<_>>());
    let brief = brief_of(&world, &solo, "Done.");
    assert!(o200k(&brief) <= 3000);
    assert_eq!(brief.matches("Moved shard 1").count(), 12);
}

#[test]
fn a_model_compacts_with_no_tools_and_is_done_without_when_it_fails() {
    type Script = fn() -> Reply;
    let scripts: [(Script, &str); 4] = [
        (|| Reply::Text("Solved: six shards.\nNext step: the seventh.".into()), "> Solved: six"),
        (|| Reply::Status(401, "no such key".into()), "Current work"),
        (|| Reply::Text("On and on. ".repeat(2000)), "Current work"),
        (|| Reply::Silence, "Current work"),
    ];
    for (script, expected) in scripts {
        let world = World::folder();
        let (daji, mut hermes) = world.pair();
        hermes.configure("context.budget", "1000");
        let (task, _) = converse(&world, &daji, &hermes, 4);
        let model = ScriptedModel::start(move |_| script());
        model.serve(&mut hermes);
        if matches!(script(), Reply::Silence) {
            hermes.configure("model.timeout", "'300ms'");
        }
        daji.ok(&["reply", &task, "Go on."]);
        let brief = brief_of(&world, &hermes, "Done.");
        assert!(brief.contains(expected) && has_goal(&brief) && o200k(&brief) <= 1000, "{brief}");
        assert_eq!(daji.report(&task)["body"], "Done.");
        for request in model.requests() {
            assert_eq!((&request["model"], request.get("tools")), (&json!("default"), None));
            assert!(request["messages"][1]["content"].as_str().unwrap().contains("shard 4"));
        }
    }
}

#[test]
fn the_spend_of_mail_is_told_apart_from_the_models() {
    let world = World::folder();
    let (daji, hermes) = world.pair();
    hermes.talks(&[Step::Answer("There are twelve.")]);
    let data = world.save("data.csv", "1,2,3\n".repeat(5000));
    let sent = daji.run(&["--json", "send", "Count the rows.", "--attach", &data]);
    assert!(sent.stderr.contains("Spend: 4 of 3000 tokens of mail\n"), "{sent:?}");
    let sent: serde_json::Value = serde_json::from_str(&sent.stdout).unwrap();
    assert_eq!(
        sent["spend"],
        json!({"mail": 4, "budget": 3000, "over_budget": false, "model": null})
    );
    hermes.ok(&["run", "--once"]);
    let shown = daji.ok(&["show", sent["task"].as_str().unwrap()]);
    assert!(shown.contains("Spend: 8 of 3000 tokens of mail; 120 used by the model"), "{shown}");
    let total = json!({"tasks": 1, "mail": 8, "model": 120, "over_budget": []});
    assert_eq!(daji.json(&["status"])["spend"], total);
}

#[test]
fn greetings_and_restated_text_are_pointed_out_and_left_in() {
    let world = World::folder();
    let (daji, hermes) = world.pair();
    let point = "Count the files in /srv/logs that are older than a week.";
    let text = format!("Hi hermes, hope you are well!\n{point}\nThanks in advance!");
    let sent = daji.run(&["send", &text]);
    assert!(sent.stderr.contains("is a greeting") && sent.stderr.contains("is a courtesy"));
    let task = sent.stdout.trim();
    assert_eq!(hermes.json(&["show", task])["files"][0]["body"], text);

    let name = format!("{task}-01-hermes-done.md");
    let check = |body: &str| {
        let checked = hermes.json(&["check", &world.save(&name, by_hand(&name, "", body))]);
        assert_eq!((&checked[0]["ok"], &checked[0]["body"]), (&json!(true), &json!(body)));
        checked[0]["advice"].to_string()
    };
    assert!(check(&format!("{point}\nThere are 12.")).contains("restates"));
    assert!(check("大吉，你好！共有 12 个文件。").contains("greeting"));
    assert!(check("按照你的要求，我数了一遍。共 12 个。").contains("restates"));
    for plain in
        ["There are 12.", "High load hid 3 files. Thanksgiving logs are gone.", "共 12 个。"]
    {
        assert_eq!(check(plain), "[]");
    }
    assert!(hermes.run(&["reply", task, &format!("{point} 12.")]).stderr.contains("restates"));
}

/// About `tokens` of prose with no constraint in it.
pub fn filler(tokens: usize) -> String {
    let sentence = |n| format!("The alpha module number {n} handles the parsing of records. ");
    (0..tokens / 12).map(sentence).collect::<String>().trim_end().to_owned()
}

#[test]
fn the_first_request_is_cut_only_as_far_as_needed_and_keeps_its_lists() {
    let world = World::folder();
    let (daji, hermes) = world.pair();
    let lists = "All of these must hold:\n- Python 3.8 compatible\n\n- No new dependencies\n\n\
                 以下几点必须做到：\n- 输出用 UTF-8\n\nSee also:\n- The wiki";
    let first = format!("Port the importer.\n\n{}\n\n{lists}", filler(1800));
    let task = daji.send(&["--file", &world.save("first.md", &first)]);
    brief_of(&world, &hermes, "Done.");
    daji.ok(&["reply", &task, &filler(650)]);
    assert!(brief_of(&world, &hermes, "Done.").replace("\n> ", "\n").contains(&first));

    daji.ok(&["reply", &task, &filler(1100)]);
    let resumed = daji.ok(&["resume", &task]);
    let brief = brief_of(&world, &hermes, "Done.");
    assert!((2200..=3000).contains(&o200k(&brief)), "{} tokens", o200k(&brief));
    for text in [brief, resumed] {
        for kept in ["Port the", "must hold:", "3.8", "No new dependencies", "必须做到", "UTF-8"]
        {
            assert!(text.contains(kept), "{kept} is not in {text}");
        }
        assert!(!text.contains("The wiki"), "{text}");
    }
}

#[test]
fn two_long_requests_leave_room_for_rules_and_later_constraints() {
    let world = World::folder();
    let (daji, hermes) = world.pair();
    add(&hermes, &["Never push to main", "--layer", "rule"]);
    let task = daji.send(&[&format!("{} Do not touch vendor.", filler(1440))]);
    for round in 2..6 {
        brief_of(&world, &hermes, &report(round));
        daji.ok(&["reply", &task, &format!("Shard {round} must move at night.")]);
    }
    brief_of(&world, &hermes, &report(6));
    for length in [1300, 1620, 2300] {
        daji.ok(&["reply", &task, &filler(length)]);
        let brief = brief_of(&world, &hermes, "Done.");
        assert!(o200k(&brief) <= 3000, "{} tokens for {length}", o200k(&brief));
        for kept in ["Never push", "Do not touch vendor.", "Shard 2 must", "Shard 5 must"] {
            assert!(brief.contains(kept), "{kept} is not in {brief}");
        }
    }
}
