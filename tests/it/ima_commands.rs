//! `doctor`, `ping`, `search` and the quota ledger, through the real binary.

use std::time::Duration;

use serde_json::{Value, json};

use crate::support::ima::{API_KEY, BASE_ID, BASE_NAME, CLIENT_ID, Options, Probe};
use crate::support::{Machine, World, eventually, on_both_stores};

on_both_stores!(doctor_passes_a_good_set_up, ping_proves_the_round_trip, search_finds_chinese_text);

fn doctor_passes_a_good_set_up(world: World) {
    let (daji, hermes) = world.pair();
    let report = daji.json(&["doctor"]);
    let checks = report["checks"].as_array().unwrap();
    assert!(checks.iter().all(|check| check["verdict"] == "ok"), "{report:#}");
    let lags = checks.iter().filter(|check| check["lag_seconds"].is_number()).count();
    assert_eq!(lags, if world.is_ima() { 3 } else { 0 });
    let key = std::fs::read_to_string(daji.home.join("key")).unwrap();
    for secret in [API_KEY, CLIENT_ID, key.trim()] {
        assert!(!report.to_string().contains(secret));
    }
    assert_eq!(hermes.json(&["status"])["problems"], json!([]));
}

fn ping_proves_the_round_trip(world: World) {
    let (daji, hermes) = world.pair();
    assert!(daji.fails(&["ping", "hermes", "--timeout", "0.2"]).contains("kbmail run"));
    let _worker = hermes.start(&["count", &world.counter(), "echo"]);
    assert_eq!(daji.json(&["ping", "Hermes", "--timeout", "90"])["name"], "hermes");
    assert_eq!(world.runs(), [""; 0]);
    assert_eq!((daji.json(&["list"]), hermes.json(&["inbox"])), (json!([]), json!([])));
}

fn search_finds_chinese_text(world: World) {
    let (daji, hermes) = world.pair();
    let builds = daji.send(&["汇总上周的构建失败 (100% of CI)"]);
    let long = daji.send(&[
        "--file",
        &world.save("long.md", format!("周报\n{}结尾的暗号", "填充。".repeat(900))),
    ]);
    hermes.work(&["say", "登录超时"]);
    daji.report(&builds);

    let found = |query: &[&str]| -> Value {
        daji.json(&[&["search"], query].concat())
            .as_array()
            .unwrap()
            .iter()
            .map(|task| task["task"].clone())
            .collect()
    };
    for query in [&["构建"][..], &["败"], &["ci", "上周"], &["100%"], &["超时", "构建"], &[&builds]]
    {
        assert_eq!(found(query), json!([builds]), "{query:?}");
    }
    assert_eq!(found(&["暗号"]), json!([long]));
    for query in ["没有", "%%", "time_limit", "' OR 1 --"] {
        assert_eq!(found(&[query]), json!([]), "{query}");
    }
}

#[test]
fn a_remote_search_covers_the_whole_base_and_fetches_text() {
    let world = World::ima();
    let daji = world.join("daji");
    world.put("笔记/部署手册.md", "# 部署\n先停服务。\x1b[2J");
    world.put("部署图.pdf", "%PDF");

    let hits = daji.json(&["search", "--remote", "部署"]);
    assert_eq!((&hits[0]["name"], &hits[1]["name"]), (&json!("部署图.pdf"), &json!("部署手册.md")));
    assert_eq!(world.emulator().calls("get_media_info"), 0);
    assert_eq!(
        daji.ok(&["search", "部署", "--remote", "--fetch", "2"]),
        "# 部署\n先停服务。\\u{1b}[2J\n"
    );
    assert!(
        daji.fails(&["search", "部署", "--remote", "--fetch", "部署图.pdf"])
            .contains("not a text file")
    );
}

/// The check that failed, and what it said.
fn diagnosis(machine: &Machine) -> String {
    let output = machine.run(&["doctor", "--json"]);
    assert_eq!(output.code, 1, "{output:#?}");
    assert!(!output.stdout.contains(API_KEY));
    let report: Value = serde_json::from_str(&output.stdout).unwrap();
    let failed = report["checks"]
        .as_array()
        .unwrap()
        .iter()
        .find(|check| check["verdict"] == "failed")
        .unwrap();
    format!("{}: {}", failed["check"].as_str().unwrap(), failed["detail"].as_str().unwrap())
}

#[test]
fn doctor_says_how_to_fix_what_fails() {
    let world = World::ima();
    let (mut daji, emulator) = (world.join("daji"), world.emulator());
    let expect = |machine: &Machine, start: &str, advice: &str| {
        let found = diagnosis(machine);
        assert!(found.starts_with(start) && found.contains(advice), "{found}");
    };
    let switches: [(fn(&mut Options), _, _); 4] = [
        (|o| o.read_only = true, "write access", "collaborator"),
        (|o| o.export_allowed = false, "download", "view and export"),
        (|o| o.omit_url_info = true, "download", "no usable download link"),
        (|o| o.offline = true, "base", "check the network"),
    ];
    for (switch, check, advice) in switches {
        emulator.configure(switch);
        expect(&daji, check, advice);
        emulator.configure(|options| *options = Options::default());
    }

    daji.configure("ima.prefix", "'/api/v1/'");
    expect(&daji, "address", "/openapi/wiki/v1");
    daji.configure("ima.prefix", "'/openapi/wiki/v1'");
    daji.configure("mailbox.id", "'7301234567890123'");
    expect(&daji, "base", "web address");
    daji.configure("mailbox.id", &format!("'{BASE_ID}'"));

    emulator.remove_folder("shared/reports");
    assert!(daji.ok(&["doctor"]).contains("1 missing"));

    emulator.set_api_key("another");
    expect(&daji, "base", "expire");
    daji.set("IMA_API_KEY", None);
    expect(&daji, "credentials", "~/.config/ima/api_key");
    daji.set("IMA_OPENAPI_CLIENTID", Some(CLIENT_ID));
    daji.set("IMA_OPENAPI_APIKEY", Some("another"));
    daji.ok(&["doctor"]);
}

#[test]
fn doctor_knows_the_tutorials_path_even_before_init() {
    let world = World::folder();
    let mut machine = world.machine("daji");
    machine.set("IMA_BASE_URL", Some("http://127.0.0.1:9/wiki/v1"));
    assert!(diagnosis(&machine).contains("is not IMA's path"));
}

#[test]
fn doctor_measures_each_probes_lag() {
    let world = World::ima();
    let daji = world.join("daji");
    world.emulator().configure(|o| {
        (o.names, o.search) = (Probe::Lagging(Duration::from_secs(2)), Probe::Frozen)
    });
    let report = daji.json(&["doctor"]);
    let check = |name: &str| {
        report["checks"].as_array().unwrap().iter().find(|check| check["check"] == name).unwrap()
    };
    assert!(
        check("name check")["lag_seconds"].as_f64() > check("file count")["lag_seconds"].as_f64()
    );
    assert_eq!(
        (&check("search")["verdict"], &check("download")["verdict"]),
        (&json!("warning"), &json!("ok"))
    );
    assert_eq!(
        daji.json(&["status"])["ima"]["probes"][2],
        json!({"probe": "search", "verdict": "stale"})
    );
}

#[test]
fn init_takes_an_id_or_a_name_and_explains_anything_else() {
    let world = World::ima();
    let daji = world.machine("daji");
    let numeric = daji.fails(&["init", "daji", "--ima", "7301234567890123"]);
    assert!(numeric.contains("web address") && numeric.contains(BASE_ID), "{numeric}");
    for number in 0..25 {
        world.emulator().add_base(&format!("other {number}"));
    }
    world.emulator().add_base(BASE_NAME);
    assert!(daji.fails(&["init", "daji", "--ima", BASE_NAME]).contains("several"));
    daji.ok(&["init", "daji", "--ima", BASE_ID]);
}

#[test]
fn commands_and_the_worker_share_one_ledger() {
    let world = World::ima();
    let (daji, hermes) = world.pair();
    let downloads = || hermes.json(&["status"])["ima"]["quotas"][1].clone();
    let before = downloads()["spent"].as_u64().unwrap();
    hermes.configure("ima.downloads", &(before + 2).to_string());
    let tasks = ["one", "two", "three"].map(|text| daji.send(&[text]));

    hermes.ok(&["show", &tasks[0]]);
    hermes.work(&["count", &world.counter(), "echo"]);
    assert_eq!(world.runs().len(), 2);
    assert_eq!(downloads()["left"], 0);
    let status = hermes.ok(&["status"]);
    assert!(
        status.contains(&format!(
            "{}: a file of it cannot be fetched yet: IMA's daily quota of downloads is used up \
             until",
            tasks[2]
        )),
        "{status}"
    );
}

#[test]
fn list_and_show_spend_only_a_probe_and_the_bodies_asked_for() {
    let world = World::ima();
    let (daji, hermes) = world.pair();
    let tasks = ["one", "two"].map(|text| daji.send(&[text]));
    hermes.work(&["say", "ok"]);
    let emulator = world.emulator();
    emulator.reset_counters();

    assert_eq!(daji.json(&["list", "--status", "done"]).as_array().unwrap().len(), 2);
    assert_eq!(emulator.calls("get_media_info"), 0);
    for _ in 0..2 {
        assert_eq!(daji.json(&["show", &tasks[0]])["files"][2]["body"], "ok");
    }
    assert_eq!((emulator.calls("get_media_info"), emulator.calls("get_knowledge_list")), (1, 0));
}

#[test]
fn a_send_that_is_killed_before_its_last_answer_arrives_once() {
    let world = World::ima();
    let (daji, hermes) = world.pair();
    daji.ok(&["list"]);
    world.emulator().configure(|options| options.latency = Duration::from_millis(700));
    let mut sending = daji.command(&["send", "once"]).spawn().unwrap();
    eventually("the file is added", || !world.paths("-pending.md").is_empty());
    sending.kill().unwrap();
    sending.wait().unwrap();

    world.emulator().configure(|options| options.latency = Duration::ZERO);
    daji.ok(&["run", "--once"]);
    hermes.work(&["count", &world.counter(), "echo"]);
    assert_eq!((world.paths("-pending.md").len(), world.runs().len()), (1, 1));
    assert_eq!(daji.json(&["status"])["outbox"], json!([]));
}
