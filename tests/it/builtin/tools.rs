//! The agent's own tools.

use axum::Router;
use axum::extract::RawQuery;
use axum::response::{Html, Redirect};
use axum::routing::get;

use super::*;
use crate::support::listener::Listener;

#[test]
fn it_reads_searches_writes_and_edits() {
    let rig = Rig::new();
    rig.allow(&["write ."]);
    rig.put("src/a.rs", "fn one() {}\r\nfn two() {}\r\n");
    rig.put("说明.txt", encoding_rs::GBK.encode("这是一份关于 two 的中文说明。").0);
    rig.put("image.png", b"\x89PNG\0\0two");
    let edit =
        |old: &str, new: &str| call("edit", json!({"path": "src/a.rs", "old": old, "new": new}));
    let asked = rig.ask([
        call("search", json!({"pattern": "tw[o]"})),
        call("search", json!({"glob": "*.rs"})),
        read("image.png"),
        edit("fn", "pub fn"),
        edit("fn one() {}\n", ""),
        write("new/deep/empty.txt", ""),
    ]);
    let results: Vec<_> = asked.results.iter().map(|result| result.replace('\\', "/")).collect();
    assert_eq!(results[0], "src/a.rs:2:fn two() {}\n说明.txt:1:这是一份关于 two 的中文说明。");
    assert_eq!(results[1], "src/a.rs");
    assert_has(&results[2], "not text");
    assert_has(&results[3], "occurs 2 times");
    assert_eq!(rig.text("src/a.rs").unwrap(), "fn two() {}\r\n");
    assert_eq!(rig.text("new/deep/empty.txt").unwrap(), "");
}

#[test]
fn secrets_are_denied_whatever_the_person_would_say() {
    let rig = Rig::new();
    let key = rig.machine.home.join("key").display().to_string();
    let asked = rig.ask_with(
        "y\ny\ny\n",
        &[],
        [
            read(&key),
            call("search", json!({"path": "..", "pattern": "."})),
            shell("kbmail plugins approve project --yes"),
        ],
    );
    asked.results.iter().for_each(|result| assert_has(result, "not allowed"));
    assert_eq!((asked.results.len(), &*asked.stderr), (3, ""));
}

#[test]
fn the_shell_gives_output_errors_and_exit_code_and_never_the_models_key() {
    let rig = Rig::new();
    rig.machine.configure("sandbox.env", "['OPENAI_API_KEY']");
    let variables = if cfg!(windows) { "set" } else { "env" };
    let asked =
        rig.ask_with("y\ny\n", &[], [shell("echo out&& echo err 1>&2&& exit 3"), shell(variables)]);
    for part in ["out", "err", ": 3]"] {
        assert_has(&asked.results[0], part);
    }
    assert_has(&asked.results[1], "KBMAIL_CHANNEL");
    assert!(!rig.last().to_string().contains("scripted-model-key"));
}

#[test]
fn long_output_is_cut_and_the_rest_can_be_had() {
    // Follows the hint in the last result, as a model would.
    let rig = Rig::with(|request| {
        let result = said(request, "tool").pop()?;
        if let Some((_, line)) = result.split_once("read on with line=") {
            return Some(call("read", json!({"path": "long.txt", "line": line.strip_suffix(']')})));
        }
        let hint = result.split_once("call_tool more ")?.1.split_once(']')?.0;
        Some(deferred("more", serde_json::from_str(hint).unwrap()))
    });
    let text: String = (1..=1500).map(|number| format!("第 {number} 行\n")).collect();
    rig.put("long.txt", &text);
    let print = if cfg!(windows) { "type long.txt" } else { "cat long.txt" };
    for first in [read("long.txt"), shell(print)] {
        let results = rig.ask_with("y\n", &[], [first]).results;
        assert!(results.len() > 1 && results[0].len() < text.len() * 2 / 3);
        let pages = results.iter().map(|result| match result.split_once('[') {
            Some((page, hint)) if hint.contains("more") => page.strip_suffix('\n').unwrap(),
            Some((page, _)) => page,
            None => result,
        });
        assert_eq!(pages.collect::<String>(), text);
    }
}

fn site(visits: Arc<Mutex<Vec<String>>>, elsewhere: String) -> Listener {
    let page = "<html><script>track()</script><h1>标题</h1>\n\n<p>Some <b>words</b>.</p></html>";
    let search = async |RawQuery(query)| {
        let result =
            json!({"title": "A page", "url": "https://a.example/", "content": query, "score": 1});
        json!({"results": [result]}).to_string()
    };
    Listener::start(
        Router::new()
            .route("/page", get(async move || (visits.lock().push("page".into()), Html(page))))
            .route("/moved", get(async || Redirect::to("/page")))
            .route("/away", get(async move || Redirect::to(&elsewhere)))
            .route("/search", get(search)),
    )
}

#[test]
fn fetch_reaches_a_local_address_only_where_the_owner_has_named_it() {
    let visits = Arc::<Mutex<Vec<String>>>::default();
    let private = site(visits.clone(), String::new());
    let named = site(Arc::default(), format!("{}/page", private.url));
    let rig = Rig::new();
    rig.allow(&["fetch *", &named.url.replace("http://", "fetch ")]);
    let addresses = [(&named, "moved"), (&named, "away"), (&private, "page")];
    let fetches =
        addresses.map(|(site, path)| call("fetch", json!({"url": format!("{}/{path}", site.url)})));
    let asked = rig.ask_with("", &["--role", "research"], fetches);
    assert_eq!(asked.results[0], "标题\nSome words.");
    assert_has(&asked.results[1], &format!("moved to {}", private.url));
    assert_has(&asked.results[2], "did not allow");
    assert!(visits.lock().is_empty());
}

#[test]
fn research_searches_where_the_owner_says_and_is_told_when_it_cannot() {
    let rig = Rig::new();
    let research = || {
        rig.ask_with(
            "",
            &["--role", "research"],
            [call("web_search", json!({"query": "大吉 a&b"}))],
        )
    };
    let asked = research();
    for text in [&asked.results[0], &said(&rig.last(), "system")[0]] {
        assert_has(text, "no web search");
    }
    assert_has(&asked.stderr, "set `search` under [builtin]");

    let engine = site(Arc::default(), String::new());
    rig.machine.configure("builtin.search", &format!("'{}/search?q={{query}}'", engine.url));
    assert_eq!(research().results, ["A page\nhttps://a.example/\nq=%E5%A4%A7%E5%90%89%20a%26b"]);
    assert!(tools_of(&rig.last()).contains(&"web_search"));

    rig.machine.configure("builtin.search", "'mcp__office__find_web'");
    rig.machine.configure(
        "builtin.mcp",
        &format!("{{office = {{command = {}}}}}", json!(example("mcp-server"))),
    );
    rig.machine.ok(&["plugins", "approve", "office", "--yes"]);
    assert_eq!(research().results, ["find_web got 大吉 a&b with []"]);
}

#[test]
fn it_keeps_and_finds_memory() {
    let rig = Rig::new();
    rig.allow(&["remember"]);
    let asked = rig.ask([
        call("search_tools", json!({"query": "memory"})),
        deferred("kbmail_memory_add", json!({"text": "Releases ship on Thursdays."})),
    ]);
    assert_has(&asked.results[0], "kbmail_memory_add");
    assert_has(&rig.machine.ok(&["memory", "search", "releases"]), "Thursdays");
    assert!(rig.here("", &["ask", "When do releases ship?"]).0);
    assert_has(&said(&rig.last(), "user")[0], "Thursdays");
}

#[test]
fn a_search_names_what_it_skipped_and_shows_a_match_far_along_a_line() {
    let rig = Rig::new();
    rig.put("huge.log", "needle\n".repeat(2_500_000));
    rig.put("wide.txt", format!("{0}needle{0}", "长".repeat(500)));
    let found = rig.ask([call("search", json!({"pattern": "needle"}))]).results.concat();
    assert_has(&found, "[huge.log was not searched: it is larger than 16 MiB]");
    for part in ["wide.txt:1:[…]长", "长needle长", "长[…]"] {
        assert_has(&found, part);
    }
}
