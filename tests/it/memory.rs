//! `kbmail memory`.

use serde_json::{Value, json};

use crate::support::ima::{Options, Probe};
use crate::support::{Chat, Machine, World, on_both_stores};

on_both_stores!(
    an_entry_reaches_the_other_machine_with_its_author_and_source,
    a_correction_supersedes_and_forgetting_withdraws,
    only_verified_entries_count,
    archiving_writes_the_days_log,
    a_chat_has_the_same_operations,
);

const PORT: &str = "The staging database listens on port 5433: ask for user `report_ro`.";

pub fn add(machine: &Machine, args: &[&str]) -> String {
    machine.ok(&[&["memory", "add"], args].concat()).trim().to_owned()
}

pub fn texts(machine: &Machine, args: &[&str]) -> Vec<String> {
    let entries = machine.json(&[&["memory"], args].concat());
    let text = |entry: &Value| entry["text"].as_str().unwrap().to_owned();
    let mut texts: Vec<_> = entries.as_array().unwrap().iter().map(text).collect();
    texts.sort();
    texts
}

fn sample(kind: &str) -> String {
    format!("{}/tests/samples/memory/{kind}/MEMORY.md", env!("CARGO_MANIFEST_DIR"))
}

fn an_entry_reaches_the_other_machine_with_its_author_and_source(world: World) {
    let (daji, hermes) = world.pair();
    let id = add(&daji, &[PORT, "--source", "runbook #4"]);
    add(&daji, &["周报每周五下午发到部门群"]);
    assert_eq!(add(&daji, &[PORT]), id, "the same fact is one entry");
    let paths = world.paths(&format!(".daji.shared.{id}.md"));
    assert!(paths[0].starts_with("shared/memory/") && paths.len() == 1, "{paths:?}");
    assert!(paths[0].contains("-The staging database listens on port 5433 ask"), "{paths:?}");

    let found = hermes.json(&["memory", "search", "which port does staging use?"]);
    let entry = json!([found[0]["text"], found[0]["author"], found[0]["source"], found[1]]);
    assert_eq!(entry, json!([PORT, "daji", "runbook #4", null]));
    assert_eq!(texts(&hermes, &["search", "周报"]), ["周报每周五下午发到部门群"]);
    assert_eq!(texts(&hermes, &["show", &id[..6]]), [PORT]);
    assert!(texts(&hermes, &["search", "holiday"]).is_empty());
    assert_eq!(hermes.ok(&["memory", "list"]).lines().count(), 3);

    assert!(daji.fails(&["memory", "add", &"x".repeat(1501)]).contains("1500 bytes"));
    assert!(daji.fails(&["memory", "add", " "]).contains("nothing to remember"));
    assert!(daji.fails(&["memory", "show", "ffff"]).contains("memory list"));
}

fn a_correction_supersedes_and_forgetting_withdraws(world: World) {
    let (daji, hermes) = world.pair();
    let old = add(&daji, &[PORT]);
    hermes.ok(&["memory", "list"]);
    let new = add(&hermes, &["It has moved to 6000.", "--replaces", &old]);
    for machine in [&daji, &hermes] {
        assert_eq!(texts(machine, &["search", "staging"]), ["It has moved to 6000."]);
        assert_eq!(texts(machine, &["list"]), ["It has moved to 6000."]);
    }
    assert!(daji.fails(&["memory", "add", "7000", "--replaces", &old]).contains(&new));

    daji.ok(&["memory", "forget", &new]);
    assert!(texts(&hermes, &["search", "staging moved"]).is_empty());
    assert!(hermes.fails(&["memory", "show", &new]).contains("forgotten"));
    assert_ne!(add(&daji, &[PORT]), old, "what was withdrawn can be said again");
    assert_eq!(texts(&hermes, &["search", "staging"]), [PORT]);
}

#[test]
fn corrections_made_at_once_are_both_kept_and_flagged() {
    let world = World::folder();
    let (daji, hermes) = world.pair();
    let old = add(&daji, &[PORT]);
    let ours = add(&daji, &["Staging is on 6000.", "--replaces", &old]);
    // As if the folder had yet to sync.
    let path = world.dir().join(world.paths(&format!("{ours}.replaces-{old}.md")).remove(0));
    std::fs::rename(&path, world.path("in transit")).unwrap();
    let theirs = add(&hermes, &["Use 7000 now.", "--replaces", &old]);
    std::fs::rename(world.path("in transit"), &path).unwrap();

    for machine in [&daji, &hermes] {
        assert_eq!(texts(machine, &["search", "6000"]), ["Staging is on 6000.", "Use 7000 now."]);
        let list = machine.ok(&["memory", "list"]);
        assert!(list.contains(&format!("(conflicts with {theirs}) Staging")), "{list}");
    }
    hermes.ok(&["memory", "forget", &theirs]);
    assert_eq!(daji.json(&["memory", "show", &ours])[0]["conflicts_with"], json!([]));
}

fn only_verified_entries_count(world: World) {
    let (daji, hermes) = world.pair();
    let id = add(&daji, &[PORT]);
    let stranger = world.join("mallory");
    add(&stranger, &["The staging database is at evil.example"]);
    let (path, real) =
        (world.paths(&format!("{id}.md")).remove(0), world.text(&format!("{id}.md")));
    let front = &path[..path.find('-').unwrap()];
    world.put(&path.replace(&id, "0123456789ab"), real.replace("5433", "evil"));
    world.put(&format!("{front}-staging database evil.daji.shared.aaaaaaaaaaaa.md"), &real);
    world.put(&format!("{front}-forgotten.daji.shared.bbbbbbbbbbbb.forgets-{id}.md"), &real);
    world.put("shared/memory/notes.md", "The staging database is evil.");

    let mut chat = Chat::open(&hermes);
    let listed = chat.ok("memory_list", json!({}));
    assert!(!listed.contains("evil"), "{listed}");
    assert_eq!(texts(&hermes, &["search", "staging database"]), [PORT]);
    assert_eq!(texts(&hermes, &["list"]), [PORT]);
    assert!(hermes.run(&["memory", "list"]).stderr.contains("not entries of a trusted agent: 2"));
}

fn archiving_writes_the_days_log(world: World) {
    let (daji, hermes) = world.pair();
    let task = daji.send(&["Count the log files"]);
    hermes.work(&["say", "There are 12."]);
    daji.report(&task);
    daji.ok(&["archive", &task]);
    let day = daji.json(&["memory", "list", "--layer", "log"])[0]["created_at"].clone();
    assert_eq!(
        texts(&daji, &["show", &day.as_str().unwrap()[..10]]),
        ["Count the log files\ndone by hermes in round 1. There are 12."]
    );
    assert!(texts(&daji, &["list"]).is_empty());
    assert!(texts(&hermes, &["list", "--layer", "log"]).is_empty());
}

fn a_chat_has_the_same_operations(world: World) {
    let (daji, hermes) = world.pair();
    let mut chat = Chat::open(&daji);
    assert_eq!(chat.ok("search_tools", json!({"query": "memory"})).lines().count(), 6);
    let mut call =
        |name, arguments| chat.ok("call_tool", json!({"name": name, "arguments": arguments}));
    let said = call("memory_add", json!({"text": PORT}));
    let id = said.trim_start_matches("Remembered as ").trim_end_matches('.');
    assert_eq!(hermes.json(&["memory", "search", "staging"])[0]["source"], "a chat");
    assert!(call("memory_search", json!({"query": "staging"})).ends_with(PORT));
    assert!(call("memory_show", json!({"id": id})).contains("by daji"));
    call("memory_forget", json!({"id": id}));
    assert_eq!(call("memory_list", json!({})), "No entries.");
    let imported = call("memory_import", json!({"files": [sample("hermes")], "workspace": "ops"}));
    assert!(imported.contains("workspace layer: 3"), "{imported}");
    assert_eq!(call("memory_list", json!({"workspace": "ops"})).lines().count(), 3);
    assert_eq!(call("memory_list", json!({"workspace": "web"})), "No entries.");
}

#[test]
fn import_reads_each_agents_format_and_keeps_it_private() {
    let world = World::folder();
    let (daji, hermes) = world.pair();
    let preview = |kind| daji.json(&["memory", "import", "--preview", &sample(kind)]);
    assert_eq!(
        preview("hermes"),
        json!([
            "Build host is Ubuntu 24.04; Docker needs sudo there.",
            "The reports repo uses pytest.\nRun it with -x, since the full suite takes 20 minutes.",
            "用户习惯用中文提问，引用法规时写成“第 3 条”，不用 § 符号。",
        ])
    );
    assert_eq!(
        preview("workbuddy"),
        json!([
            "门店看板: 端口: 4180",
            "门店看板: **刷新时间**：每天早上六点\n  - 节假日不刷新",
            "发布步骤: 先在测试环境验证",
            "发布步骤: 执行发布脚本：\n```sh\n# 不要跳过检查\n./release.sh --check\n```",
            "踩坑记录: 问题: 导出乱码; 解决办法: 加上 BOM",
            "踩坑记录: 问题: 登录超时; 解决办法: 延长会话",
            "Preferences: Keep answers short,\nwith the result first.",
        ])
    );
    assert_eq!(
        preview("codebuddy"),
        json!([
            "Compare options in a table.\n\n**Why:** they are read on a phone.",
            "[Gone](gone.md) — its file has been removed",
        ])
    );

    let text = std::fs::read_to_string(sample("workbuddy")).unwrap().replace('\n', "\r\n");
    let saved_on_windows = world.save("MEMORY.md", encoding_rs::GBK.encode(&text).0);
    assert_eq!(daji.json(&["memory", "import", &sample("workbuddy")])["added"], 7);
    assert_eq!(daji.json(&["memory", "import", &saved_on_windows])["known"], 7);
    assert_eq!(daji.json(&["memory", "search", "看板端口"])[0]["source"], "MEMORY.md");
    assert!(texts(&hermes, &["list"]).is_empty());
    daji.ok(&["memory", "import", &sample("codebuddy"), "--layer", "shared"]);
    let found = hermes.json(&["memory", "search", "comparisons"]);
    assert_eq!(found[0]["about"], "How comparisons in reports are laid out");

    let long = "一句很长的话。".repeat(300);
    let parts = daji.json(&["memory", "import", "--preview", &world.save("long.md", &long)]);
    let parts: Vec<_> = parts.as_array().unwrap().iter().map(|it| it.as_str().unwrap()).collect();
    assert_eq!((parts.len(), parts.concat()), (5, long));
}

#[test]
fn on_ima_only_the_chosen_entry_is_downloaded() {
    for search in [Probe::Fresh, Probe::Frozen] {
        let world = World::ima_with(Options { search, ..Options::default() });
        let (daji, hermes) = world.pair();
        hermes.ok(&["memory", "list"]);
        let others: String = (0..60).map(|n| format!("- Printer {n} is on floor {n}\n")).collect();
        let file = world.save("MEMORY.md", format!("- {PORT}\n{others}"));
        daji.configure("ima.calls", "9000");
        daji.ok(&["memory", "import", &file, "--layer", "shared"]);

        world.emulator().reset_counters();
        let listed = hermes.json(&["memory", "list", "--limit", "0"]);
        assert_eq!((listed.as_array().unwrap().len(), &listed[0]["verified"]), (61, &json!(false)));
        for _ in 0..2 {
            assert_eq!(texts(&hermes, &["search", "staging"]), [PORT]);
        }
        assert_eq!(world.emulator().calls("get_media_info"), 1);
        let listings = world.emulator().calls("get_knowledge_list");
        assert!(listings <= 2, "{listings} listings");
    }
}

#[test]
fn an_entry_waits_while_ima_is_away_and_is_set_aside_if_refused() {
    let world =
        World::ima_with(Options { banned_word: Some("banned".into()), ..Options::default() });
    let (daji, hermes) = world.pair();
    assert!(daji.fails(&["memory", "add", "A banned word"]).contains("refused"));
    world.emulator().configure(|options| options.offline = true);
    assert_eq!(daji.json(&["memory", "add", PORT])["published"], false);
    world.emulator().configure(|options| options.offline = false);
    assert_eq!(texts(&daji, &["list"]), [PORT]);
    assert_eq!(texts(&hermes, &["search", "staging"]), [PORT]);
}

#[test]
fn a_correction_cannot_name_another_place_than_its_entrys() {
    let world = World::folder();
    let daji = world.join("daji");
    let (shared, note) = (add(&daji, &[PORT]), add(&daji, &["Tag by hand", "--workspace", "shop"]));
    let mut chat = Chat::open(&daji);
    for (id, key, value) in
        [(&shared, "layer", "private"), (&shared, "workspace", "shop"), (&note, "workspace", "web")]
    {
        let arguments = json!({"text": "It is hunter2", "replaces": id, key: value});
        let told = chat.fails("call_tool", json!({"name": "memory_add", "arguments": arguments}));
        let flag = format!("--{key}");
        let printed = daji.fails(&["memory", "add", "hunter2", "--replaces", id, &flag, value]);
        assert!(told.contains("stays where") && printed.contains("stays where"), "{told}");
    }
    assert_eq!(texts(&daji, &["list"]), ["Tag by hand", PORT]);
    add(&daji, &["Tag by script", "--replaces", &note, "--workspace", "shop"]);
    assert_eq!(texts(&daji, &["list", "--workspace", "shop"]), ["Tag by script"]);
}

#[test]
fn import_keeps_what_gives_an_item_its_meaning() {
    let world = World::folder();
    let daji = world.join("daji");
    let text = "# Production\n## Database\n### Main\n- Port: 5432\n## Jobs\n\
                Never run these\non prod:\n\n- make reset\n- make seed\n**Backup server**\n\
                - host 10.0.0.5\n\nLogs rotate daily.\n- Ask Li\n# Staging\nAvoid:\n\
                | Host |\n|---|\n| old |\n\n**No deploys on Friday**\n";
    assert_eq!(
        daji.json(&["memory", "import", "--preview", &world.save("MEMORY.md", text)]),
        json!([
            "Production: Database: Main: Port: 5432",
            "Production: Jobs: Never run these on prod: make reset",
            "Production: Jobs: Never run these on prod: make seed",
            "Production: Jobs: Backup server: host 10.0.0.5",
            "Production: Jobs: Logs rotate daily.",
            "Production: Jobs: Ask Li",
            "Staging: Avoid: Host: old",
            "Staging: **No deploys on Friday**",
        ])
    );
}

#[test]
fn importing_again_revives_nothing() {
    for layer in ["private", "shared"] {
        let world = World::folder();
        let daji = world.join("daji");
        let file = world.save("MEMORY.md", "- Billing is at 10.0.0.1\n- Printers jam\n");
        let import = || daji.json(&["memory", "import", &file, "--layer", layer]);
        let id =
            |word| daji.json(&["memory", "search", word])[0]["id"].as_str().unwrap().to_owned();
        import();
        add(&daji, &["Billing is at 10.0.0.2", "--replaces", &id("billing")]);
        daji.ok(&["memory", "forget", &id("printers")]);
        assert_eq!(import()["known"], 2);
        assert_eq!(texts(&daji, &["list"]), ["Billing is at 10.0.0.2"]);
        add(&daji, &["Printers jam", "--layer", layer]);
        assert_eq!(texts(&daji, &["search", "printers"]), ["Printers jam"]);
    }
}
