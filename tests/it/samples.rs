//! Files as people and models save them, through `check` and `send --file`.

use std::fs;
use std::path::Path;

use kbmail::mailbox::{Checked, check};
use regex::Regex;
use serde_json::{Map, Value, json};

use crate::support::{World, by_hand};

const NAME: &str = "20260630-A3-01-daji-pending.md";
const BODY: &str = "# 汇总上周的构建失败\n最多五条，每条附日志链接。";

fn clean() -> String {
    by_hand(NAME, "to: hermes\n", BODY)
}

fn checked(name: &str, bytes: impl Into<Vec<u8>>) -> Checked {
    check(name, Ok(bytes.into()), None)
}

fn encodings(text: &str) -> Vec<Vec<u8>> {
    let marked = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    vec![
        marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        marked.into(),
        text.replace('\n', "\r").into(),
        encoding_rs::GB18030.encode(text).0.into(),
    ]
}

#[test]
fn every_sample_gives_its_expected_result() {
    let dir = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/samples/handoffs");
    let expected: Map<String, Value> =
        serde_json::from_slice(&fs::read(dir.join("expected.json")).unwrap()).unwrap();
    assert_eq!(expected.len(), fs::read_dir(&dir).unwrap().count() - 1);
    let world = World::folder();
    let machine = world.machine("nobody");
    for (sample, expected) in &expected {
        let output = machine.run(&["check", "--json", dir.join(sample).to_str().unwrap()]);
        let found = &serde_json::from_str::<Value>(&output.stdout).unwrap()[0];
        assert_eq!(output.code, i32::from(expected["ok"] == false), "{sample}: {found}");
        for (key, value) in expected.as_object().unwrap() {
            if key != "mentions" {
                assert_eq!(&found[key], value, "{key} of {sample}");
                continue;
            }
            for pattern in value.as_array().unwrap() {
                let pattern = Regex::new(pattern.as_str().unwrap()).unwrap();
                assert!(pattern.is_match(&found["problems"].to_string()), "{sample}: {found}");
            }
        }
    }
    assert!(!machine.home.exists());
}

#[test]
fn other_ways_to_save_a_handoff_read_the_same() {
    let clean = clean();
    let edited = [
        ("round: 01", "round: \"1\""),
        ("round: 01", "Round : 001 # the first"),
        ("round: 01", "轮次：\u{3000}1"),
        ("round: 01", "round:\t1\nround: 1"),
        ("status: pending", "状态: 待处理"),
        ("status: pending", "STATUS: 'Pending'  "),
        ("task_id: 20260630-A3", "Task ID: “20260630-a3”"),
        ("to: hermes", "接收方：＠Hermes\n发送方：DAJI"),
        ("to: hermes", "to:\n  - hermes"),
        ("to: hermes", "to: hermes\nnotes: |\n  status: done\n  ---\ntags:\n- a\nre: your mail"),
        ("2026-06-30 09:00", "2026/6/30 上午9:00"),
        ("---\n", "--- \n\n"),
    ];
    let wrapped = [
        format!("~~~\n{clean}~~~"),
        format!("\n````md\n\n{clean}````\n\n"),
        format!(" \t\n\n{clean}\n\n"),
        clean.trim_end().to_owned(),
    ];
    let texts = edited.iter().map(|(from, to)| clean.replace(from, to)).chain(wrapped);
    for bytes in texts.map(String::into_bytes).chain(encodings(&clean)) {
        let found = json!(checked(NAME, bytes.clone()));
        assert_eq!(found, json!(checked(NAME, &*clean)), "{}", String::from_utf8_lossy(&bytes));
        assert_eq!((&found["body"], &found["to"]), (&json!(BODY), &json!("hermes")));
    }
    assert!(checked(&format!("{NAME}.txt"), clean).ok);
}

#[test]
fn each_fault_is_named() {
    for (from, to, cause) in [
        ("task_id: 20260630-A3\n", "", "lacks `task_id`"),
        ("status: pending\n", "status:\n", "lacks `status`"),
        ("created_at: 2026-06-30 09:00\n", "", "lacks `created_at`"),
        ("A3", "A4", "`task_id` is 20260630-A4"),
        ("round: 01", "round: 2", "`round` is 2"),
        ("round: 01", "round: 0", "from 1 to 999"),
        ("round: 01", "round: 1\n轮次: 2", "`round` twice"),
        ("pending", "waiting", "not a status"),
        ("to: hermes", "from: hermes", "`from` is hermes"),
        ("to: hermes", "to: hermes, zed", "not an agent name"),
        ("to: hermes", "to:\n- hermes\n- zed", "several values"),
        ("2026-06-30", "7.6.2026", "year first"),
        ("hermes\n---", "hermes", "never ends"),
        (BODY, "", "no text"),
    ] {
        let problems = checked(NAME, clean().replace(from, to)).problems;
        assert!(problems.len() == 1 && problems[0].contains(cause), "{cause}: {problems:?}");
    }
    assert!(checked("notes.md", clean()).problems[0].contains("TASK-ROUND-SENDER-STATUS"));
}

#[test]
fn size_is_measured_as_utf8_with_lf() {
    for (size, ok) in [(2047, true), (2048, false)] {
        let text = clean() + &"很长的说明。\n".repeat(90);
        let text = format!("{text}{}", "x".repeat(size - text.len()));
        for bytes in encodings(&text) {
            assert_eq!(checked(NAME, bytes).ok, ok, "{size}");
        }
    }
}

#[test]
fn the_templates_pass_under_the_names_that_they_give() {
    let world = World::folder();
    let daji = world.join("daji");
    let advice = Regex::new(r"Save as \w+/(\S+\.md)").unwrap();
    for template in ["templates/handoff.md", "templates/report.md"] {
        let text = world.text(template);
        let name = &advice.captures(&text).unwrap()[1];
        assert_eq!(daji.json(&["check", &world.save(name, &text)])[0]["ok"], true);
    }
}

#[test]
fn send_takes_a_file_however_it_was_saved() {
    let world = World::folder();
    let solo = world.join("solo");
    let shown =
        |bytes: &[u8]| solo.json(&["show", &solo.send(&["--file", &world.save("task.md", bytes)])]);
    for bytes in encodings(BODY) {
        assert_eq!(shown(&bytes)["files"][0]["body"], BODY);
    }
    for text in [clean(), format!("```markdown\n{}```", clean())] {
        assert_eq!(shown(text.as_bytes())["title"], "汇总上周的构建失败");
    }
    for (bytes, cause) in [(" \n", "no text"), ("PK\x03\x04\0\0", "--attach")] {
        assert!(solo.fails(&["send", "--file", &world.save("x", bytes)]).contains(cause));
    }
}
