//! What every store promises, checked through `dyn Store` alone.

use std::sync::Arc;

use kbmail::clock::Clock;
use kbmail::database::{Commit, Database};
use kbmail::store::folder::FolderStore;
use kbmail::store::ima::{Account, ImaStore, Settings};
use kbmail::store::{Area, Entry, Error, Layout, PutMode, Shelf, Store, StoreExt};

use crate::support::World;
use crate::support::ima::{BASE_ID, BASE_NAME};

macro_rules! suite {
    ($($test:ident),+ $(,)?) => {
        suite!(in_a_directory folder $($test)+);
        suite!(on_ima ima $($test)+);
    };
    ($module:ident $world:ident $($test:ident)+) => {
        mod $module {
            $(#[tokio::test] async fn $test() {
                let world = crate::support::World::$world();
                super::$test(&world, &*super::laid_out(&world).await).await
            })+
        }
    };
}

suite!(
    the_layout_is_made_once,
    what_is_put_is_listed_and_read_byte_for_byte,
    what_a_person_adds_is_listed,
    a_long_listing_shows_each_file_once,
    a_repeated_put_adds_nothing,
    other_bytes_under_a_taken_name_harm_nothing,
    a_file_past_the_limit_is_refused,
    a_missing_file_is_that_files_trouble_alone,
    month_folders_are_made_and_found,
    moved_files_keep_their_names_and_bytes,
    a_move_onto_a_taken_name_loses_nothing,
);

const NAME: &str = "20260630-A3-01-daji-pending.md";

/// A client that shares nothing with any other but the store.
fn client(world: &World, name: &str) -> Box<dyn Store> {
    if !world.is_ima() {
        return Box::new(FolderStore::new(&world.dir().join("shared"), None));
    }
    let machine = world.machine(name);
    let database = Database::open(&machine.user.join("db"), "", Commit::Disposable).unwrap();
    let account = Account {
        access: machine.environment(Clock::System).ima,
        settings: Settings { listings: 1000, downloads: 1000, ..Settings::default() },
        clock: Clock::System,
        database: Arc::new(database),
    };
    Box::new(ImaStore::new(account, BASE_ID, BASE_NAME))
}

async fn laid_out(world: &World) -> Box<dyn Store> {
    let store = client(world, "writer");
    assert_eq!(store.lay_out().await.unwrap(), Layout::Created);
    store
}

async fn put(store: &dyn Store, shelf: impl Into<Shelf>, name: &str, bytes: &[u8]) {
    let stored = store.put(&shelf.into(), name, bytes, PutMode::Durable).await.unwrap();
    assert_eq!(stored.mode, PutMode::Durable);
}

async fn read(store: &dyn Store, entry: &Entry) -> Vec<u8> {
    store.get(entry.place.as_ref().unwrap(), 1 << 20).await.unwrap()
}

/// Each file's path below the top folder with its bytes, sorted.
async fn contents(store: &dyn Store, area: Area) -> Vec<(String, Vec<u8>)> {
    let mut files = Vec::new();
    for entry in store.list_area(area).await.unwrap() {
        files.push((entry.folder.shelf.path_of(&entry.name), read(store, &entry).await));
    }
    files.sort();
    files
}

fn file(path: &str, bytes: &[u8]) -> (String, Vec<u8>) {
    (path.to_owned(), bytes.to_vec())
}

async fn the_layout_is_made_once(world: &World, store: &dyn Store) {
    let other = client(world, "reader");
    assert_eq!(other.lay_out().await.unwrap(), Layout::Found);
    assert_eq!(store.lay_out().await.unwrap(), Layout::Found);

    let folders = other.folders().await.unwrap();
    let mut shelves: Vec<_> = folders.iter().map(|folder| folder.shelf.as_str()).collect();
    shelves.sort();
    assert_eq!(shelves, ["", "agents", "archive", "handoffs", "reports", "tasks"]);
    for area in Area::READ {
        assert_eq!(contents(&*other, area).await, []);
    }
}

async fn what_is_put_is_listed_and_read_byte_for_byte(world: &World, store: &dyn Store) {
    let every_byte: Vec<u8> = (0..=255).cycle().take(300_000).collect();
    let files: [(_, _, &[u8]); 4] = [
        (Area::Handoffs, NAME, b"\xef\xbb\xbfa mark and\r\nmixed\nends\r"),
        (Area::Reports, "周报 (第1期)+100%-01-大吉-done.md", "完成。".as_bytes()),
        (Area::Tasks, "bytes.md", &every_byte),
        (Area::Top, "top.md", b"x"),
    ];
    for (area, name, bytes) in files {
        store.put(&area.into(), name, bytes, PutMode::Visible).await.unwrap();
    }
    let other = client(world, "reader");
    for (area, name, bytes) in files {
        let expected = [file(&Shelf::from(area).path_of(name), bytes)];
        assert!(contents(&*other, area).await == expected, "{name}");
    }
    assert_eq!(world.files().len(), files.len(), "nothing temporary stays");
}

async fn what_a_person_adds_is_listed(world: &World, store: &dyn Store) {
    world.put("shared/handoffs/旧的/说明.md", "one");
    world.put("shared/templates/handoff.md", "not mail");
    assert_eq!(contents(store, Area::Handoffs).await, [file("handoffs/旧的/说明.md", b"one")]);
    assert_eq!(contents(store, Area::Top).await, []);
}

async fn a_long_listing_shows_each_file_once(world: &World, store: &dyn Store) {
    let mut expected = Vec::new();
    for size in [50, 51, 100, 123] {
        while expected.len() < size {
            expected.push(format!("{:03}.md", expected.len()));
            world.put(&format!("shared/reports/{}", expected.last().unwrap()), "x");
        }
        let listed = store.list_area(Area::Reports).await.unwrap();
        let mut names: Vec<_> = listed.into_iter().map(|entry| entry.name).collect();
        names.sort();
        assert_eq!(names, expected);
    }
}

async fn a_repeated_put_adds_nothing(world: &World, store: &dyn Store) {
    let shelf = Area::Handoffs.into();
    let again = || store.put(&shelf, NAME, b"once", PutMode::Visible);
    let (first, second) = (again().await, again().await);
    assert_eq!([first.unwrap().entry.name, second.unwrap().entry.name], [NAME, NAME]);
    // A client that was restarted knows no less.
    put(&*client(world, "writer"), Area::Handoffs, NAME, b"once").await;
    assert_eq!(world.files(), [file(&format!("shared/handoffs/{NAME}"), b"once")]);
}

async fn other_bytes_under_a_taken_name_harm_nothing(world: &World, store: &dyn Store) {
    world.put(&format!("shared/handoffs/{NAME}"), "junk");
    for bytes in [b"real", b"real", b"rest"] {
        put(store, Area::Handoffs, NAME, bytes).await;
    }
    let (other, mut found) = (client(world, "reader"), Vec::new());
    for entry in other.list_area(Area::Handoffs).await.unwrap() {
        assert_eq!(kbmail::protocol::untwinned(&entry.name), NAME);
        found.push(read(&*other, &entry).await);
    }
    found.sort();
    assert_eq!(found, [b"junk", b"real", b"rest"]);
}

async fn a_file_past_the_limit_is_refused(_: &World, store: &dyn Store) {
    put(store, Area::Handoffs, NAME, &[b'x'; 5000]).await;
    let place = store.list_area(Area::Handoffs).await.unwrap().remove(0).place.unwrap();
    assert!(matches!(store.get(&place, 4999).await, Err(Error::TooLarge(5000))));
    assert_eq!(store.get(&place, 5000).await.unwrap().len(), 5000);
}

async fn a_missing_file_is_that_files_trouble_alone(world: &World, store: &dyn Store) {
    put(store, Area::Handoffs, NAME, b"soon gone").await;
    let place = store.list_area(Area::Handoffs).await.unwrap().remove(0).place.unwrap();
    let path = format!("shared/handoffs/{NAME}");
    match world.is_ima() {
        true => world.emulator().remove_file(&path),
        false => std::fs::remove_file(world.dir().join(path)).unwrap(),
    }
    let error = store.get(&place, 100).await.unwrap_err();
    assert!(matches!(error, Error::File(_) | Error::Refused(_)), "{error:?}");
    assert_eq!(contents(store, Area::Handoffs).await, []);
}

async fn month_folders_are_made_and_found(world: &World, store: &dyn Store) {
    let other = client(world, "reader");
    put(store, Shelf::new("archive/2026-06"), "a.md", b"a").await;
    put(&*other, Shelf::new("archive/2026-06"), "b.md", b"b").await;
    put(&*other, Shelf::new("archive/2026-07"), "c.md", b"c").await;
    let expected = [
        file("archive/2026-06/a.md", b"a"),
        file("archive/2026-06/b.md", b"b"),
        file("archive/2026-07/c.md", b"c"),
    ];
    assert_eq!(contents(store, Area::Archive).await, expected);
}

async fn moved_files_keep_their_names_and_bytes(world: &World, store: &dyn Store) {
    let names: Vec<_> = (10..23).map(|number| format!("任务{number}.md")).collect();
    names.iter().for_each(|name| world.put(&format!("shared/handoffs/{name}"), name));
    let (entries, month) =
        (store.list_area(Area::Handoffs).await.unwrap(), Shelf::new("archive/2026-06"));
    let moved = store.relocate(&entries, &month).await.unwrap();

    assert_eq!(moved.len(), names.len());
    for ((from, to), entry) in moved.iter().zip(&entries) {
        assert_eq!((Some(from), &to.folder.shelf), (entry.place.as_ref(), &month));
        assert_eq!(read(store, to).await, entry.name.as_bytes());
    }
    let other = client(world, "reader");
    let expected: Vec<_> =
        names.iter().map(|name| file(&month.path_of(name), name.as_bytes())).collect();
    assert_eq!(contents(&*other, Area::Archive).await, expected);
    assert_eq!(contents(&*other, Area::Handoffs).await, []);
}

async fn a_move_onto_a_taken_name_loses_nothing(world: &World, store: &dyn Store) {
    world.put(&format!("shared/archive/2026-06/{NAME}"), "older");
    put(store, Area::Handoffs, NAME, b"newer").await;
    let entries = store.list_area(Area::Handoffs).await.unwrap();
    store.relocate(&entries, &Shelf::new("archive/2026-06")).await.unwrap();
    let mut kept: Vec<_> = world.files().into_iter().map(|(_, bytes)| bytes).collect();
    kept.sort();
    assert_eq!(kept, [b"newer", b"older"]);
}
