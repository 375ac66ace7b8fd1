//! The emulator is only worth testing against if it refuses what IMA would and misbehaves on cue.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::time::{Duration, Instant};

use chrono::{DateTime, Utc};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::support::ima::{
    API_KEY, BASE_ID, BASE_NAME, CLIENT_ID, Emulator, Fault, Matching, Moves, Options, Order,
    Probe, RepeatedAdd, cos,
};

type Request = http::Request<Vec<u8>>;

const LIST: &str = "get_knowledge_list";

/// An emulator on a clock that starts an hour before midnight in Beijing, with a minimal client.
struct Rig {
    ima: Emulator,
    now: Arc<Mutex<DateTime<Utc>>>,
}

impl Rig {
    fn new(change: impl FnOnce(&mut Options)) -> Self {
        let mut options = Options::default();
        change(&mut options);
        let now = Arc::new(Mutex::new("2026-03-01T15:00:00Z".parse().unwrap()));
        let clock = Arc::clone(&now);
        let ima = Emulator::with_clock(options, move || *clock.lock());
        Self { ima, now }
    }

    fn wait(&self, seconds: u64) {
        *self.now.lock() += Duration::from_secs(seconds);
    }

    fn status(&self, request: Request) -> u16 {
        self.ima.handle(request).unwrap().status().as_u16()
    }

    /// The HTTP status and the JSON of a reply, which is null for an error page.
    fn call(&self, action: &str, body: Value) -> (u16, Value) {
        let response = self.ima.handle(api(action, &body)).unwrap();
        let json = serde_json::from_slice(response.body()).unwrap_or_default();
        (response.status().as_u16(), json)
    }

    fn code(&self, action: &str, body: Value) -> (u16, i64) {
        let (status, reply) = self.call(action, body);
        (status, reply["code"].as_i64().unwrap_or(-1))
    }

    fn data(&self, action: &str, body: Value) -> Value {
        let (_, mut reply) = self.call(action, body);
        assert_eq!(reply["code"], 0, "{action}: {:?}", self.ima.violations());
        reply["data"].take()
    }

    /// Uploads `hello`, and returns the body of the `add_knowledge` that would finish the job.
    fn stage(&self, name: &str) -> Value {
        let media = self.data("create_media", new_media(name));
        assert_eq!(self.status(put(&media, "hello")), 200);
        addition(&media, name)
    }

    fn root(&self) -> Vec<String> {
        column(&self.data(LIST, listing())["knowledge_list"], "title")
    }

    fn first_id(&self) -> Value {
        self.data(LIST, listing())["knowledge_list"][0]["media_id"].take()
    }

    fn search(&self, words: &str) -> Vec<String> {
        let hits = self.data("search_knowledge", query(words));
        column(&hits["info_list"], "title")
    }

    /// What the count, the name check and the search say of `a.md`.
    fn probes(&self) -> (String, bool, usize) {
        let bases = self.data("search_knowledge_base", all_bases());
        let names = self.data("check_repeated_names", name_check(1));
        (
            column(&bases["info_list"], "content_count").remove(0),
            names["results"][0]["is_repeated"] == true,
            self.search("a.md").len(),
        )
    }

    fn paths(&self) -> Vec<String> {
        self.ima.files().into_iter().map(|file| file.path).collect()
    }

    #[track_caller]
    fn assert_violation(&self, request: Request, rule: &str) {
        self.ima.reset_counters();
        let response = self.ima.handle(request).unwrap();
        let reply: Value = serde_json::from_slice(response.body()).unwrap_or_default();
        assert!(response.status() != 200 || reply["code"] == 51, "{rule}");
        let violations = self.ima.violations().concat();
        assert!(violations.contains(rule), "{rule} not in {violations:?}");
    }
}

fn api(action: &str, body: &Value) -> Request {
    http::Request::post(format!("/openapi/wiki/v1/{action}"))
        .header("ima-openapi-clientid", CLIENT_ID)
        .header("ima-openapi-apikey", API_KEY)
        .header("content-type", "application/json")
        .body(body.to_string().into_bytes())
        .unwrap()
}

fn put(media: &Value, body: &str) -> Request {
    let field = |name: &str| media["cos_credential"][name].as_str().unwrap();
    let host = format!("{}.cos.{}.myqcloud.com", field("bucket_name"), field("region"));
    let path = format!("/{}", field("cos_key"));
    let time = format!("{};{}", field("start_time"), field("expired_time"));
    let length = body.len().to_string();
    let digest = cos::request_digest(&path, &[("content-length", &length), ("host", &host)]);
    let signature = cos::signature(&cos::sign_key(field("secret_key"), &time), &time, &digest);
    let authorization = format!(
        "q-sign-algorithm=sha1&q-ak={}&q-sign-time={time}&q-key-time={time}&\
         q-header-list=content-length;host&q-url-param-list=&q-signature={signature}",
        field("secret_id")
    );
    http::Request::put(path)
        .header("host", host)
        .header("content-type", "text/markdown")
        .header("x-cos-security-token", field("token"))
        .header("authorization", authorization)
        .body(body.into())
        .unwrap()
}

fn get(link: &Value) -> Request {
    let mut request = http::Request::get(link["url"].as_str().unwrap());
    for (name, value) in link["headers"].as_object().unwrap() {
        request = request.header(name, value.as_str().unwrap());
    }
    request.body(Vec::new()).unwrap()
}

fn with_header(mut request: Request, name: &'static str, value: Option<&str>) -> Request {
    match value {
        Some(value) => request.headers_mut().insert(name, value.parse().unwrap()),
        None => request.headers_mut().remove(name),
    };
    request
}

fn with(mut body: Value, key: &str, value: impl Into<Value>) -> Value {
    body[key] = value.into();
    body
}

fn column(rows: &Value, key: &str) -> Vec<String> {
    let rows = rows.as_array().unwrap().iter();
    rows.map(|row| row[key].as_str().unwrap().into()).collect()
}

fn listing() -> Value {
    json!({"knowledge_base_id": BASE_ID, "cursor": "", "limit": 50})
}

fn all_bases() -> Value {
    json!({"query": "", "cursor": "", "limit": 20})
}

fn query(words: &str) -> Value {
    json!({"knowledge_base_id": BASE_ID, "query": words, "cursor": ""})
}

fn name_check(times: usize) -> Value {
    let params = vec![json!({"name": "a.md", "media_type": 7}); times];
    json!({"knowledge_base_id": BASE_ID, "params": params})
}

fn new_folder() -> Value {
    json!({"knowledge_base_id": BASE_ID, "name": "f"})
}

fn new_media(name: &str) -> Value {
    json!({
        "knowledge_base_id": BASE_ID, "file_name": name, "file_size": 5,
        "content_type": "text/markdown", "file_ext": name.rsplit('.').next(),
    })
}

fn addition(media: &Value, name: &str) -> Value {
    let key = &media["cos_credential"]["cos_key"];
    json!({
        "knowledge_base_id": BASE_ID, "media_type": 7, "media_id": media["media_id"], "title": name,
        "file_info": {"cos_key": key, "file_size": 5, "file_name": name},
    })
}

fn move_to_root(id: &Value, times: usize) -> Value {
    let infos = vec![json!({"media_id": id}); times];
    json!({"src_knowledge_base_id": BASE_ID, "dst_knowledge_base_id": BASE_ID, "infos": infos})
}

#[test]
fn cos_signatures_match_the_reference_vectors() {
    let digest = cos::request_digest(
        "/exampleobject(腾讯云)",
        &[
            ("content-length", "13"),
            ("content-md5", "mQ/fVh815F3k6TAUm8m0eg=="),
            ("content-type", "text/plain"),
            ("date", "Thu, 16 May 2019 06:45:51 GMT"),
            ("host", "examplebucket-1250000000.cos.ap-beijing.myqcloud.com"),
            ("x-cos-acl", "private"),
            ("x-cos-grant-read", "uin=\"100000000011\""),
        ],
    );
    assert_eq!(digest, "8b2751e77f43a0995d6e9eb9477f4b685cca4172");
    let key = "eb2519b498b02ac213cb1f3d1a3d27a3b3c9bc5f";
    let signature = cos::signature(key, "1557989151;1557996351", &digest);
    assert_eq!(signature, "3b8851a11a569213c17ba8fa7dcf2abec6935172");

    let time = "1790000000;1790043200";
    let headers = [("content-length", "6"), ("host", cos::HOST)];
    let digest = cos::request_digest("/2/FakeUser/file_manager/0123abcd.md", &headers);
    let signature = cos::signature(&cos::sign_key("fake-secret-key", time), time, &digest);
    assert_eq!(signature, "dc7dd1d4a5e8dfb556f14df1bdb59c6daf9eb786");
}

#[test]
fn malformed_calls_are_violations() {
    let rig = Rig::new(|o| o.reject_unknown_fields = true);
    for (name, value, rule) in [
        ("authorization", Some("Bearer x"), "no Authorization"),
        ("ima-openapi-clientid", None, "both credential"),
        ("ima-openapi-apikey", None, "both credential"),
        ("content-type", Some("text/plain"), "Content-Type"),
    ] {
        rig.assert_violation(with_header(api(LIST, &listing()), name, value), rule);
    }
    let mut request = api(LIST, &listing());
    *request.method_mut() = http::Method::GET;
    rig.assert_violation(request, "POST");

    let md = |key, value: Value| with(new_media("a.md"), key, value);
    let too_big = json!(10 * 1024 * 1024 + 1);
    for (action, body, rule) in [
        ("knowledge/search", json!({}), "unknown path"),
        (LIST, with(listing(), "limit", 51), "limit"),
        (LIST, with(listing(), "cursor", "x"), "cursor"),
        (LIST, with(listing(), "top_k", 1), "top_k"),
        ("search_knowledge_base", with(all_bases(), "limit", 21), "limit"),
        ("get_knowledge_base", json!({"ids": vec![BASE_ID; 21]}), "ids"),
        ("check_repeated_names", name_check(2_001), "params"),
        ("move_knowledge", move_to_root(&json!("x"), 11), "infos"),
        ("create_media", new_media("a.zip"), "no media type"),
        ("create_media", md("file_ext", json!(".md")), "file_ext"),
        ("create_media", md("file_size", too_big), "10 MB"),
    ] {
        rig.assert_violation(api(action, &body), rule);
    }
}

#[test]
fn each_step_of_an_upload_is_checked() {
    let rig = Rig::new(|_| {});
    let media = rig.data("create_media", new_media("a.md"));
    let add = addition(&media, "a.md");
    rig.assert_violation(api("add_knowledge", &add), "nothing was uploaded");
    for (name, value, rule) in [
        ("host", Some("127.0.0.1"), "Host"),
        ("x-cos-security-token", None, "token"),
        ("authorization", None, "Authorization"),
        ("content-length", Some("4"), "Content-Length"),
        ("content-type", None, "Content-Type"),
        ("ima-openapi-apikey", Some(API_KEY), "API key"),
    ] {
        rig.assert_violation(with_header(put(&media, "hello"), name, value), rule);
    }
    rig.assert_violation(put(&media, "hell"), "size");
    let mut other_key = media.clone();
    other_key["cos_credential"]["secret_key"] = json!("other");
    rig.assert_violation(put(&other_key, "hello"), "signature");

    assert_eq!(rig.status(put(&media, "hello")), 200);
    for (key, value) in [("title", json!("a")), ("media_type", json!(13))] {
        rig.assert_violation(api("add_knowledge", &with(add.clone(), key, value)), key);
    }
    rig.ima.configure(|o| o.banned_word = Some("ell".into()));
    assert_eq!(rig.code("add_knowledge", add.clone()), (200, 110020));
    rig.ima.configure(|o| o.banned_word = None);
    rig.data("add_knowledge", add);
    let files = rig.ima.files();
    assert_eq!((files.len(), &*files[0].bytes), (1, &b"hello"[..]));
    assert_eq!(files[0].added_at, *rig.now.lock());

    rig.wait(13 * 3600);
    assert_eq!(rig.status(put(&media, "hello")), 403);
}

#[test]
fn a_download_needs_its_exact_link_and_no_key() {
    let rig = Rig::new(|o| o.readable_after = Duration::from_secs(3));
    rig.ima.put_file("a.md", b"\xff\r\n");
    let file = json!({"media_id": rig.first_id()});
    assert_eq!(rig.code("get_media_info", file.clone()), (200, 220030));
    rig.wait(3);
    let link = rig.data("get_media_info", file.clone())["url_info"].take();
    assert_eq!(rig.ima.handle(get(&link)).unwrap().body(), b"\xff\r\n");

    rig.assert_violation(with_header(get(&link), "x-ima-trace-id", None), "Trace");
    let keyed = with_header(get(&link), "ima-openapi-apikey", Some(API_KEY));
    rig.assert_violation(keyed, "API key");
    let recoded = link["url"].as_str().unwrap().replace("%2f", "%2F");
    rig.assert_violation(get(&with(link.clone(), "url", recoded)), "changed");

    rig.ima.configure(|o| o.omit_url_info = true);
    let info = rig.data("get_media_info", file.clone());
    assert_eq!(info, json!({"media_type": 7, "url_info": null}));
    rig.ima.configure(|o| o.export_allowed = false);
    assert_eq!(rig.code("get_media_info", file), (200, 220030));
    rig.ima.remove_file("a.md");
    assert_eq!(rig.status(get(&link)), 404);
}

#[test]
fn listings_page_by_offset() {
    let rig = Rig::new(|_| {});
    for path in ["b.md", "a.md", "d/e.md"] {
        rig.ima.put_file(path, b"x");
    }
    let first = rig.data(LIST, with(listing(), "limit", 2));
    assert_eq!(column(&first["knowledge_list"], "title"), ["d", "a.md"]);
    assert_eq!(column(&first["current_path"], "file_number"), ["2"]);
    assert_eq!(column(&first["current_path"], "folder_number"), ["1"]);
    assert_eq!(first["is_end"], false);

    rig.ima.put_file("c.md", b"x");
    let rest = rig.data(LIST, with(listing(), "cursor", first["next_cursor"].clone()));
    assert_eq!(column(&rest["knowledge_list"], "title"), ["a.md", "b.md"]);
    assert_eq!((&rest["is_end"], &rest["next_cursor"]), (&json!(true), &json!("4")));

    rig.ima.configure(|o| o.root_lists_subfolder_files = true);
    assert_eq!(rig.root(), ["c.md", "e.md", "d", "a.md", "b.md"]);
    rig.ima.configure(|o| o.order = Order::ByTitle);
    assert_eq!(rig.root(), ["a.md", "b.md", "c.md", "d", "e.md"]);
}

#[test]
fn folders_repeat_and_can_vanish() {
    let rig = Rig::new(|_| {});
    let id = rig.data("create_folder", new_folder())["media_id"].take();
    rig.data("create_folder", with(new_folder(), "parent_folder_id", id.clone()));
    rig.data("create_folder", with(new_folder(), "folder_id", id.clone()));
    rig.ima.make_folder("f/f");
    rig.ima.put_file("f/a.md", b"x");
    assert_eq!(rig.ima.folders(), ["f", "f", "f/f", "f/f"]);
    assert_eq!(rig.probes(), ("1".into(), false, 1));
    rig.ima.configure(|o| o.count_includes_folders = false);
    assert_eq!(rig.probes().0, "0");

    rig.ima.remove_folder("f");
    assert_eq!(rig.ima.folders(), ["f"]);
    assert_eq!((rig.paths().len(), rig.search("a").len()), (0, 0));
    assert_eq!(rig.code(LIST, with(listing(), "folder_id", id)), (200, 222000));
}

#[test]
fn probes_lag_freeze_run_out_and_fail() {
    let rig = Rig::new(|o| o.visible_after = Duration::from_secs(5));
    let set = |probe| rig.ima.configure(|o| (o.count, o.names, o.search) = (probe, probe, probe));
    let (unseen, seen) = (("0".into(), false, 0), ("1".into(), true, 1));
    rig.ima.put_file("a.md", b"x");
    rig.wait(4);
    assert_eq!((rig.root().len(), &rig.probes()), (0, &unseen));
    rig.wait(1);
    for probe in [Probe::Frozen, Probe::Lagging(Duration::from_secs(6))] {
        set(probe);
        assert_eq!((rig.root().len(), &rig.probes()), (1, &unseen));
    }
    rig.wait(1);
    assert_eq!(rig.probes(), seen);
    set(Probe::Capped(5));
    assert_eq!(rig.probes(), seen);

    for (probe, answer) in [(Probe::Capped(5), (200, 220021)), (Probe::Failing, (502, -1))] {
        set(probe);
        assert_eq!(rig.code("search_knowledge_base", all_bases()), answer);
        assert_eq!(rig.code("check_repeated_names", name_check(1)), answer);
        assert_eq!(rig.code("search_knowledge", query("a")), answer);
    }
}

#[test]
fn search_is_loose_seeded_and_cut_short() {
    let filled = |seed| {
        let rig = Rig::new(|o| o.seed = seed);
        (0..150).for_each(|n| rig.ima.put_file(&format!("交接/Task-{n:03}_评审.md"), b"x"));
        rig
    };
    let rig = filled(1);
    let hits = rig.search("task");
    assert_eq!(hits.len(), 100);
    assert_eq!(hits, filled(1).search("task"));
    assert_ne!(hits, filled(2).search("task"));
    assert_eq!(rig.search("评 ASK+007"), ["Task-007_评审.md"]);
    assert_eq!(rig.search("007 008").len(), 0);
    rig.ima.configure(|o| o.search_matches = Matching::AnyWord);
    assert_eq!(rig.search("007 008 007").len(), 2);
}

#[test]
fn a_repeated_add_follows_its_switches() {
    for (repeated_add, code, paths) in [
        (RepeatedAdd::Duplicates, 0, &["a.md", "a_260301230000.md"][..]),
        (RepeatedAdd::Ignored, 0, &["a.md"]),
        (RepeatedAdd::Refused, 220001, &["a.md"]),
    ] {
        let rig = Rig::new(|o| (o.repeated_add, o.suffix_duplicates) = (repeated_add, true));
        let add = rig.stage("a.md");
        assert_eq!(rig.data("add_knowledge", add.clone())["media_id"], rig.first_id());
        assert_eq!(rig.code("add_knowledge", add), (200, code));
        assert_eq!(rig.paths(), paths);
    }
    let rig = Rig::new(|o| o.listing_changes_media_id = true);
    let added = rig.data("add_knowledge", rig.stage("a.md"));
    assert_ne!(added["media_id"], rig.first_id());
}

#[test]
fn moves_work_do_nothing_or_are_missing() {
    for (moves, answer, path) in [
        (Moves::Work, (200, 0), "a.md"),
        (Moves::DoNothing, (200, 0), "f/a.md"),
        (Moves::Missing, (404, -1), "f/a.md"),
    ] {
        let rig = Rig::new(|o| (o.moves, o.root_lists_subfolder_files) = (moves, true));
        rig.ima.put_file("f/a.md", b"x");
        assert_eq!(rig.code("move_knowledge", move_to_root(&rig.first_id(), 1)), answer);
        assert_eq!(rig.paths(), [path]);
    }
}

#[test]
fn limits_clear_after_a_minute_or_at_midnight_in_beijing() {
    let rig = Rig::new(|o| *o = Options::reported());
    for _ in 0..2 {
        (0..50).for_each(|_| assert_eq!(rig.code(LIST, listing()), (200, 0)));
        assert_eq!(rig.code(LIST, listing()), (403, 200001));
        rig.wait(60);
    }
    assert_eq!((rig.ima.total_calls(), rig.ima.refusals()), (102, 2));
    rig.ima.reset_counters();
    rig.wait(3600 - 121);
    assert_eq!(rig.code(LIST, listing()), (200, 220021));
    assert_eq!(rig.code("create_folder", new_folder()), (200, 0));
    rig.ima.configure(|o| o.calls_per_day = Some(102));
    assert_eq!(rig.code("create_folder", new_folder()), (403, 200005));
    rig.wait(1);
    assert_eq!(rig.code(LIST, listing()), (200, 0));
}

#[test]
fn bases_roles_and_keys() {
    let rig = Rig::new(|_| {});
    let addable = || {
        let page = json!({"cursor": "", "limit": 50});
        let data = rig.data("get_addable_knowledge_base_list", page);
        column(&data["addable_knowledge_base_list"], "id")
    };
    let twin = rig.ima.add_base(BASE_NAME);
    assert_eq!(addable(), [BASE_ID, &twin]);
    assert_eq!((BASE_ID.len(), twin.len()), (44, 44));
    rig.ima.delete_base(&twin);
    let infos = rig.data("get_knowledge_base", json!({"ids": [twin]}));
    assert_eq!(infos["infos"][&twin]["name"], BASE_NAME);
    for (id, code) in [(twin.as_str(), 222001), ("7300000001", 220004)] {
        assert_eq!(rig.code(LIST, with(listing(), "knowledge_base_id", id)), (200, code));
    }

    rig.ima.configure(|o| o.read_only = true);
    assert!(addable().is_empty());
    assert_eq!(rig.code("create_media", new_media("a.md")), (200, 110030));

    rig.ima.configure(|o| o.legacy_envelope = true);
    let (_, reply) = rig.call("search_knowledge_base", all_bases());
    assert_eq!((&reply["retcode"], &reply["code"]), (&json!(0), &Value::Null));
    assert_eq!(column(&reply["data"]["info_list"], "id"), [BASE_ID]);

    rig.ima.set_api_key("renewed");
    assert_eq!(rig.status(api(LIST, &listing())), 401);
    let renewed = with_header(api(LIST, &listing()), "ima-openapi-apikey", Some("renewed"));
    assert_eq!(rig.status(renewed), 200);
    assert_eq!(rig.ima.violations(), [""; 0]);
}

#[test]
fn faults_strike_in_order_and_only_a_lost_reply_takes_effect() {
    let rig = Rig::new(|o| o.throttle_status = 429);
    for fault in [Fault::Code(200001), Fault::Http(503), Fault::DropRequest, Fault::DropReply] {
        rig.ima.fail_next("create_folder", fault);
    }
    let dropped = || rig.ima.handle(api("create_folder", &new_folder())).is_none();
    assert_eq!(rig.code(LIST, listing()), (200, 0));
    assert_eq!(rig.code("create_folder", new_folder()), (429, 200001));
    assert_eq!(rig.code("create_folder", new_folder()), (503, -1));
    assert_eq!((dropped(), rig.ima.folders().len()), (true, 0));
    assert_eq!((dropped(), rig.ima.folders().len()), (true, 1));
    assert_eq!((dropped(), rig.ima.folders().len()), (false, 2));
    rig.ima.configure(|o| o.offline = true);
    assert_eq!((dropped(), rig.ima.folders().len()), (true, 2));
    assert_eq!(rig.ima.calls("create_folder"), 6);
}

/// Sends a request over a new connection and returns all that comes back.
fn exchange(url: &str, request: Request) -> String {
    let mut head = format!("{} {} HTTP/1.1\r\n", request.method(), request.uri());
    for (name, value) in request.headers() {
        head += &format!("{name}: {}\r\n", value.to_str().unwrap());
    }
    head += &format!("content-length: {}\r\nconnection: close\r\n\r\n", request.body().len());
    let mut stream = TcpStream::connect(url.trim_start_matches("http://")).unwrap();
    stream.write_all(&[head.as_bytes(), request.body()].concat()).unwrap();
    let mut reply = String::new();
    // A broken connection reads as an end on some systems and as an error on others.
    let _ = stream.read_to_string(&mut reply);
    reply
}

#[test]
fn one_socket_serves_calls_uploads_and_downloads() {
    let latency = Duration::from_millis(20);
    let rig =
        Rig { ima: Emulator::new(Options { latency, ..Options::default() }), now: Arc::default() };
    let server = rig.ima.serve();
    let url = server.url();
    let media = rig.data("create_media", new_media("a.md"));
    let started = Instant::now();
    assert!(exchange(&url, put(&media, "hello")).starts_with("HTTP/1.1 200"));
    assert!(started.elapsed() >= latency);

    rig.ima.fail_next("add_knowledge", Fault::DropReply);
    assert_eq!(exchange(&url, api("add_knowledge", &addition(&media, "a.md"))), "");
    let link =
        || rig.data("get_media_info", json!({"media_id": rig.first_id()}))["url_info"].take();
    assert!(get(&link()).uri().to_string().starts_with(&url));
    assert!(exchange(&url, get(&link())).ends_with("\r\n\r\nhello"));
    assert_eq!((rig.ima.calls("cos_put"), rig.ima.calls("download")), (1, 1));

    drop(server);
    assert_eq!(get(&link()).uri().port_u16(), Some(9));
}
