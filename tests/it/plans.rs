//! `plan` and `board`.

use serde_json::{Value, json};
use unicode_width::UnicodeWidthStr;

use crate::support::Step::{Answer, Mail};
use crate::support::{Machine, World, by_hand, eventually, on_both_stores};

const EXAMPLE: &str = include_str!("../../config/plan.yaml");

on_both_stores!(the_example_runs_in_order_and_can_be_posted_again);

/// Gives the ids, in the file's order.
fn post(world: &World, machine: &Machine, plan: impl AsRef<[u8]>) -> Vec<String> {
    let planned = machine.json(&["plan", &world.save("plan.yaml", plan)]);
    planned.as_array().unwrap().iter().map(|it| it["task"].as_str().unwrap().into()).collect()
}

fn body(machine: &Machine, task: &str) -> String {
    machine.json(&["show", task])["files"][0]["body"].as_str().unwrap().trim_end().into()
}

fn card(machine: &Machine, task: &str) -> Value {
    let board = machine.json(&["board", "--limit", "0"]);
    board["tasks"].as_array().unwrap().iter().find(|it| it["task"] == task).unwrap().clone()
}

fn the_example_runs_in_order_and_can_be_posted_again(world: World) {
    let (daji, hermes) = world.pair();
    hermes.configure("mailbox.delay", "'0s'");
    let ids = post(&world, &daji, EXAMPLE);
    assert_eq!(card(&daji, &ids[2])["waits_for"], json!(ids[..2]));
    assert!(body(&daji, &ids[1]).contains("build #12 fails"));
    let handoff = world.text(&format!("{}-01-daji-pending.md", ids[1]));
    assert!(
        ["to: hermes", "role: explore", "30m", "fallback: any"]
            .iter()
            .all(|it| handoff.contains(it)),
        "{handoff}"
    );

    hermes.work(&["count", &world.counter(), "say", "Found.", "echo"]);
    assert_eq!((world.runs().len(), world.runs().last()), (3, ids.last()));
    let brief = daji.report(&ids[2])["body"].as_str().unwrap().to_owned();
    assert!(ids[..2].iter().all(|id| brief.contains(&format!("Result of {id}"))), "{brief}");
    assert!(post(&world, &daji, EXAMPLE).iter().all(|id| !ids.contains(id)));
}

#[test]
fn a_task_may_come_after_a_later_one_or_one_that_exists_and_carry_files() {
    let world = World::folder();
    let (daji, _) = world.pair();
    let existing = daji.send(&["Earlier."]);
    world.save("数据 1.csv", "1,2");
    let plan = format!(
        "tasks:\n- {{name: b, text: B, after: [A, {existing}, a], attach: 数据 1.csv}}\n\
         - {{name: a, text: A, time_limit: 90}}"
    );
    let ids = post(&world, &daji, plan);
    assert_eq!(card(&daji, &ids[0])["waits_for"], json!([existing, ids[1]]));
    assert_eq!(daji.json(&["show", &ids[0]])["files"][0]["attachments"][0]["name"], "数据 1.csv");
    assert!(world.text(&format!("{}-01-daji-open.md", ids[1])).contains("1m 30s"));
}

#[test]
fn an_invalid_plan_posts_nothing_and_says_where_and_why() {
    let world = World::folder();
    let (daji, _) = world.pair();
    let many = format!("- {{name: b, text: B, after: [{}]}}", vec!["a"; 33].join(", "));
    let deep = format!("- name: b\n  text: B\n  after: {}", "[".repeat(10_000));
    let long_name = "x".repeat(100);
    let files: Vec<_> = (0..30).map(|n| format!("{long_name}{n}")).collect();
    files.iter().for_each(|file| _ = world.save(file, "x"));
    let crowded = format!("- {{name: b, text: B, attach: [{}]}}", files.join(", "));
    let too_many: String = (0..1000).map(|n| format!("- {{name: t{n}, text: T}}\n")).collect();
    let cases: &[(&str, &[&str])] = &[
        (
            "- {name: b, text: B, after: d}\n- {name: c, text: C, after: b}\n\
             - {name: d, text: D, after: [a, c]}",
            &["line 4, task `b`", "b after d after c after b"],
        ),
        ("- {name: b, text: B, after: b}", &["b after b"]),
        ("- {name: b, text: B, after: nope}", &["line 4, task `b`", "`nope`", "no task"]),
        ("- name: b\n  text: B\n  needs: a", &["line 6", "no key `needs`", "after"]),
        ("- {name: b, text: B, to: hermez}", &["task `b`", "did you mean `hermes`"]),
        ("- {name: b, text: B, fallback: hermez}", &["task `b`", "did you mean `hermes`"]),
        ("- {name: b, text: B, role: cook}", &["task `b`", "not on offer"]),
        ("- {name: A, text: B}", &["line 4", "taken", "line 2"]),
        ("- name: b\n  text:", &["task `b`", "empty"]),
        ("- name: b", &["`text` is missing"]),
        ("- name: b\n  text: fix build #12", &["line 5, task `b`", "`#`", "quotes"]),
        ("- name: b\n  text: 修复\n    \"问题\" #12\n", &["task `b`", "`#`"]),
        ("- name: b\n  text: Close these\n    #12 and #14 only", &["task `b`", "`#`"]),
        ("- name: b\n  text:\n    # Title\n    The body", &["task `b`", "`#`"]),
        ("- name: b\n  text: # Title", &["task `b`", "`#`"]),
        ("- name: b\n  text: \"Open C:\\temp\\new\"", &["task `b`", "single quotes"]),
        ("- name: b\n  text: B\n    after：a", &["task `b`", "plain colon"]),
        ("- name: b\n  text: fix: login", &["line 5", "quotes"]),
        ("- name: b\n  text: !urgent fix it", &["line 5", "quotes"]),
        ("- name: b\n  text: &x B\n- name: c\n  text: *x", &["line 5", "anchors"]),
        ("- name: b\n  text：写报告\n  after: a", &["line 5", "plain colon"]),
        ("- name: b\n  text: B\n  to:hermes", &["line 6", "a space"]),
        ("- name: b\n\u{3000}text: B", &["line 5", "plain spaces"]),
        ("- name: b\n  text: B\n  text: C", &["line 6", "text"]),
        ("- {name: b, text: B, time_limit: soon}", &["line 4, `time_limit`", "10m"]),
        ("- {name: b, text: B, time_limit: 0}", &["task `b`", "zero"]),
        ("- {name: b, text: B, attach: gone.txt}", &["task `b`", "gone.txt is not a file"]),
        (&many, &["task `b`", "at most 32"]),
        (&deep, &["line 6"]),
        // This one fails inside the transaction, after the first task has been queued.
        (&crowded, &["task `b`", "do not fit"]),
        (&too_many, &["at most 1,000"]),
    ];
    let mut wrong = Vec::new();
    for (rest, words) in cases {
        let plan = world.save("plan.yaml", format!("tasks:\n- name: a\n  text: A\n{rest}"));
        let output = daji.run(&["plan", &plan]);
        if output.code != 1
            || !words.iter().chain(&["plan.yaml"]).all(|it| output.stderr.contains(it))
        {
            wrong.push(format!("{words:?}: {output:?}"));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
    let fenced = world.save("plan.yaml", "\n```yaml\ntasks:\n- name: a\n  txt: A\n```\n");
    assert!(daji.fails(&["plan", &fenced]).contains("line 5: there is no key `txt`"));
    assert_eq!(daji.json(&["list"]), json!([]));
    assert_eq!(daji.json(&["status"])["outbox"], json!([]));
    assert!(daji.send(&["The count has not moved."]).ends_with("-D1"));
}

#[test]
fn a_plan_reads_the_same_however_it_was_saved_or_typed() {
    let world = World::folder();
    let (daji, _) = world.pair();
    let clean = "tasks:\n  - name: 调研\n    text: 调研竞品的价格，并整理成一张表格\n  - name: 1.10\n    \
                 text: 007\n  - name: no\n    text: |\n      null #1\n    # A comment.\n    after: \
                 [调研, 1.10]\n  - name: last\n    text: 'a #2' # Another.\n    after: 1.10\n";
    let utf16 = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let typed = |after: &str| clean.replace("[调研, 1.10]", after).into_bytes();
    let variants: [Vec<u8>; 9] = [
        clean.into(),
        encoding_rs::GBK.encode(clean).0.into(),
        utf16,
        format!("\u{feff}{}", clean.replace('\n', "\r\n")).into(),
        format!("```yaml\n{clean}```\n").into(),
        typed("调研, 1.10"),
        typed("【调研，1.10】"),
        typed("[调研、1.10]"),
        typed("\n      - 调研\n      - 1.10"),
    ];
    for variant in variants {
        let ids = post(&world, &daji, &variant);
        let bodies: Vec<_> = ids.iter().map(|id| body(&daji, id)).collect();
        assert_eq!(bodies, ["调研竞品的价格，并整理成一张表格", "007", "null #1", "a #2"]);
        assert_eq!(card(&daji, &ids[2])["waits_for"], json!(ids[..2]));
        assert_eq!(card(&daji, &ids[3])["waits_for"], json!(ids[1..2]));
    }
}

#[test]
fn a_plan_waits_whole_in_the_outbox_while_the_share_is_away() {
    let world = World::folder();
    let (daji, hermes) = world.pair();
    std::fs::rename(world.dir(), world.path("away")).unwrap();
    let output = daji.typing(EXAMPLE, &["plan", "-"]);
    assert!(output.code == 0 && output.stderr.contains("3 of the tasks are safe"), "{output:?}");
    std::fs::rename(world.path("away"), world.dir()).unwrap();
    daji.ok(&["board"]);
    assert_eq!(hermes.json(&["board"])["counts"], json!({"ready": 2, "waiting": 1}));
}

#[test]
fn a_models_plan_needs_one_approval_for_all_of_its_tasks() {
    let world = World::folder();
    let (daji, hermes) = world.pair();
    let plan = "tasks:\n- {name: a, text: First part, to: daji}\n- {name: b, text: Second part, \
                to: daji, after: a}";
    let call = json!({"name": "plan", "arguments": {"text": plan}}).to_string();
    hermes.talks(&[Mail("call_tool", &call), Answer("I stop."), Mail("call_tool", &call)]);
    let task = daji.send(&["Go."]);
    hermes.ok(&["run", "--once"]);
    let request = daji.report(&task)["body"].as_str().unwrap().to_owned();
    assert!(
        ["send mail", "First part", "Second part"].iter().all(|it| request.contains(it)),
        "{request}"
    );
    assert_eq!(world.paths("-hermes-pending.md"), [""; 0]);

    hermes.ok(&["approve", &task, "--yes"]);
    hermes.ok(&["run", "--once"]);
    assert!(world.text("-hermes-open.md").contains("Second part"));
}

#[test]
fn the_longest_chain_is_posted_backwards_and_drawn() {
    let world = World::folder();
    let daji = world.join("daji");
    let task = |n: usize| format!("- {{name: t{n}, text: T, after: t{}}}\n", n + 1);
    let chain: String = (1..1000).map(task).collect();
    let ids = post(&world, &daji, format!("tasks:\n{chain}- {{name: t1000, text: T}}"));
    assert!(ids[999].ends_with("-D1") && ids[0].ends_with("-D1000"));
    daji.ok(&["cancel", &ids[999]]);
    let board = daji.ok(&["board"]);
    assert!(board.contains("holds back 999") && board.contains("Held back (20 of 999)"), "{board}");
    assert_eq!(daji.json(&["status"])["unfinished"].as_array().unwrap().len(), 999);
}

#[test]
fn the_board_shows_each_stage_in_columns_and_what_a_failure_holds_back() {
    let world = World::folder();
    let (daji, hermes) = world.pair();
    let plan = "tasks:\n- {name: a, text: Fails, to: hermes}\n- {name: b, text: Next, after: a}\n\
                - {name: c, text: Last, after: [b, d]}\n- {name: d, text: Asks, to: hermes}\n\
                - {name: e, text: 写本周的构建周报, after: d}\n- {name: f, text: Post, after: e}\n\
                - {name: g, text: Free}\n- {name: h, text: Over, to: hermes}";
    let ids = post(&world, &daji, plan);
    for (at, status) in [(0, "failed"), (3, "blocked"), (7, "done")] {
        hermes.ok(&["reply", &ids[at], "--status", status, "So."]);
    }
    let stranger = "x-01-daji-pending.md";
    world.put(&format!("shared/handoffs/{stranger}"), by_hand(stranger, "", "Unsigned"));
    let counts = json!({"blocked": 1, "ready": 1, "waiting": 2, "stopped": 1, "held_back": 2, "unverified": 1});
    let board = daji.json(&["board"]);
    assert_eq!((&board["counts"], &board["done"]), (&counts, &json!(1)));
    assert_eq!(card(&daji, &ids[2])["held_back_by"], ids[0]);

    let text = daji.ok(&["board"]);
    let columns = text.lines().filter_map(|line| Some(line.split_once("  after ")?.0.width()));
    assert!(matches!(columns.collect::<Vec<_>>()[..], [one, other] if one == other), "{text}");
    assert!(text.contains("failed, holds back 2"), "{text}");

    daji.ok(&["retry", &ids[0]]);
    assert_eq!(card(&daji, &ids[2])["stage"], "waiting");
    let _worker = hermes.start(&["hang"]);
    eventually("it runs", || card(&daji, &ids[0])["stage"] == "running");
    assert_eq!(card(&daji, &ids[0])["to"], "hermes");
}
