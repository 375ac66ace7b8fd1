//! Private areas, and the backup of private memory.

use crate::memory::{add, texts};
use crate::support::{Machine, World, on_both_stores};

on_both_stores!(
    the_store_shows_nothing_private,
    a_new_machine_gets_it_all_back_with_the_key,
    the_area_is_named_in_the_mailboxs_language,
);

/// Another machine with the same key, and nothing else.
fn successor(world: &World, old: &Machine, user: &str) -> Machine {
    let (new, [kind, place]) = (world.machine(user), world.location());
    let backup = world.path(&format!("key for {user}")).display().to_string();
    old.ok(&["key", "export", &backup]);
    new.ok(&["key", "import", &backup]);
    new.ok(&["init", &old.name, &kind, &place]);
    new
}

fn the_store_shows_nothing_private(world: World) {
    let (daji, hermes) = world.pair();
    daji.ok(&["private", "put", &world.save("salary-plan.txt", "zebra 机密\r\n")]);
    add(&daji, &["Never mention the walrus", "--layer", "rule"]);
    add(&daji, &["The vault code is quokka", "--workspace", "treasury"]);
    assert_eq!(daji.ok(&["private", "get", "salary-plan.txt"]), "zebra 机密\r\n");

    let mut private = 0;
    for (path, bytes) in world.files() {
        let all = format!("{path}\n{}", String::from_utf8_lossy(&bytes));
        for word in ["salary", "zebra", "机密", "walrus", "quokka", "treasury"] {
            assert!(!all.contains(word), "{word} in {path}");
        }
        if let Some(name) = path.strip_prefix("daji-private/") {
            assert_eq!(hex::decode(name.trim_end_matches(".md")).unwrap().len(), 16);
            assert!(bytes.starts_with(b"-----BEGIN AGE ENCRYPTED FILE-----"));
            private += 1;
        }
    }
    assert_eq!(private, 4, "the file, and a backup for each change");
    assert!(texts(&hermes, &["list"]).is_empty());

    let (impostor, [kind, place]) = (world.machine("impostor"), world.location());
    impostor.ok(&["init", "daji", &kind, &place]);
    assert!(impostor.fails(&["private", "get", "salary-plan.txt"]).contains("no private file"));
    assert!(texts(&impostor, &["list"]).is_empty());
}

fn a_new_machine_gets_it_all_back_with_the_key(world: World) {
    let old = world.join("daji");
    let task = old.send(&["Count the log files"]);
    old.work(&["say", "12"]);
    old.ok(&["archive", &task]);
    let bytes: Vec<u8> = (0..=255).collect();
    old.ok(&["private", "put", &world.save("draft.bin", "first")]);
    old.ok(&["private", "put", &world.save("draft.bin", &bytes)]);
    let ids: Vec<_> =
        (0..10).map(|n| add(&old, &[&format!("Rule {n}"), "--layer", "rule"])).collect();
    old.ok(&["memory", "forget", &ids[3]]);

    let new = successor(&world, &old, "new");
    let downloads = || if world.is_ima() { world.emulator().calls("get_media_info") } else { 0 };
    let before = downloads();
    assert_eq!(new.json(&["private", "list"])[0]["size"], 256);
    assert!(downloads() - before <= 3, "13 or 14 backups come back in three");
    assert_eq!(texts(&new, &["list"]), texts(&old, &["list"]));
    assert_eq!(texts(&new, &["list"]).len(), 9);
    assert_eq!(texts(&new, &["list", "--layer", "log"]).len(), 1);
    new.ok(&["private", "get", "draft.bin", "--save", "out.bin"]);
    assert_eq!(std::fs::read(new.user.join("out.bin")).unwrap(), bytes);

    for n in 0..3 {
        add(&new, &[&format!("Later rule {n}"), "--layer", "rule"]);
    }
    assert_eq!(texts(&successor(&world, &old, "third"), &["list"]).len(), 12);
}

fn the_area_is_named_in_the_mailboxs_language(world: World) {
    let (daji, [kind, place]) = (world.machine("daji"), world.location());
    daji.ok(&["init", "daji", &kind, &place, "--lang", "zh"]);
    assert_eq!(daji.typing("草稿", &["private", "put", "-", "--name", "草稿"]).code, 0);
    assert!(world.paths(".md").iter().any(|path| path.starts_with("daji私域/")));
    assert_eq!(successor(&world, &daji, "new").ok(&["private", "get", "草稿"]), "草稿");
}

#[test]
fn a_large_area_on_ima_comes_back_within_the_quotas() {
    let world = World::ima();
    let old = world.join("daji");
    old.ok(&["private", "put", &world.save("plan.txt", "zebra")]);
    add(&old, &["A rule", "--layer", "rule"]);
    (0..3000).for_each(|n| world.put(&format!("daji-private/{n:032}.md"), "another key's"));
    let new = successor(&world, &old, "new");
    world.emulator().reset_counters();
    assert_eq!(new.ok(&["private", "get", "plan.txt"]), "zebra");
    let spent = ["get_knowledge_list", "get_media_info"].map(|it| world.emulator().calls(it));
    assert_eq!(spent, [4, 2]);
}

#[test]
fn a_file_that_is_swapped_or_late_is_never_taken_for_the_real_one() {
    let world = World::folder();
    let old = world.join("daji");
    let put = |name: &str| {
        let stored = old.json(&["private", "put", &world.save(name, name)])["stored_as"].clone();
        world.dir().join("daji-private").join(stored.as_str().unwrap())
    };
    let (one, other) = (put("one"), put("other"));
    std::fs::copy(other, one).unwrap();
    assert!(old.fails(&["private", "get", "one"]).contains("damaged"));

    add(&old, &["An old rule", "--layer", "rule"]);
    let area = world.dir().join("daji-private");
    std::fs::rename(&area, world.path("in transit")).unwrap();
    let new = successor(&world, &old, "new");
    assert!(texts(&new, &["list"]).is_empty());
    std::fs::rename(world.path("in transit"), &area).unwrap();
    assert_eq!(texts(&new, &["list"]), ["An old rule"]);
}

#[test]
fn a_file_too_large_for_ima_is_refused() {
    let world = World::ima();
    let file = world.save("big", vec![0; 7_500_000]);
    assert!(world.join("daji").fails(&["private", "put", &file]).contains("7 MB"));
}
