//! A store, and the machines around it, in a temporary folder.

use std::fs;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::Machine;
use super::ima::{API_KEY, BASE_NAME, CLIENT_ID, Emulator, Options, Server};

/// Nothing listens here. A machine without an emulator has it as IMA's address, so that no test
/// can reach the real service.
const NOWHERE: &str = "http://127.0.0.1:9";

pub struct World {
    scratch: TempDir,
    ima: Option<(Emulator, Server)>,
}

impl World {
    pub fn folder() -> Self {
        Self {
            scratch: tempfile::Builder::new().prefix("kbmail 测试").tempdir().unwrap(),
            ima: None,
        }
    }

    pub fn ima() -> Self {
        Self::ima_with(Options::default())
    }

    pub fn ima_with(options: Options) -> Self {
        let emulator = Emulator::new(options);
        let server = emulator.serve();
        let mut world = Self::folder();
        world.ima = Some((emulator, server));
        world
    }

    pub fn is_ima(&self) -> bool {
        self.ima.is_some()
    }

    pub fn emulator(&self) -> &Emulator {
        &self.ima.as_ref().expect("this world is a directory").0
    }

    /// A path for the test's own files, outside the store and every home.
    pub fn path(&self, name: &str) -> PathBuf {
        self.scratch.path().join(name)
    }

    pub fn save(&self, name: &str, bytes: impl AsRef<[u8]>) -> String {
        fs::write(self.path(name), bytes).unwrap();
        self.path(name).display().to_string()
    }

    /// The directory that holds `shared/`.
    pub fn dir(&self) -> PathBuf {
        self.path("store")
    }

    /// A machine on which `init` has not run.
    pub fn machine(&self, name: &str) -> Machine {
        let user = self.path(&format!("user-{name}"));
        fs::create_dir_all(&user).unwrap();
        let address = self.ima.as_ref().map_or(NOWHERE.to_owned(), |(_, server)| server.url());
        let variables = [
            ("IMA_BASE_URL", &*address),
            ("IMA_COS_URL", &address),
            ("IMA_CLIENT_ID", CLIENT_ID),
            ("IMA_API_KEY", API_KEY),
            ("KBMAIL_IMA_PACE_MS", "0"),
        ];
        Machine::new(name, user, &variables)
    }

    /// The arguments that tell `init` where the store is.
    pub fn location(&self) -> [String; 2] {
        match self.ima {
            Some(_) => ["--ima".to_owned(), BASE_NAME.to_owned()],
            None => ["--dir".to_owned(), self.dir().display().to_string()],
        }
    }

    pub fn join(&self, name: &str) -> Machine {
        let (machine, [kind, place]) = (self.machine(name), self.location());
        machine.ok(&["init", name, &kind, &place]);
        machine
    }

    /// `daji` and `hermes`, who trust each other.
    pub fn pair(&self) -> (Machine, Machine) {
        let (daji, hermes) = (self.join("daji"), self.join("hermes"));
        daji.ok(&["trust", "hermes", "--yes"]);
        hermes.ok(&["trust", "daji", "--yes"]);
        (daji, hermes)
    }

    /// Adds a file as a person would, by a path such as `shared/handoffs/x.md`.
    pub fn put(&self, path: &str, bytes: impl AsRef<[u8]>) {
        match &self.ima {
            Some((emulator, _)) => emulator.put_file(path, bytes.as_ref()),
            None => {
                let path = self.dir().join(path);
                fs::create_dir_all(path.parent().unwrap()).unwrap();
                fs::write(path, bytes).unwrap();
            }
        }
    }

    /// Every file in the store, sorted by its path.
    pub fn files(&self) -> Vec<(String, Vec<u8>)> {
        let mut files = match &self.ima {
            Some((emulator, _)) => {
                emulator.files().into_iter().map(|file| (file.path, file.bytes)).collect()
            }
            None => files_below(&self.dir()),
        };
        files.sort();
        files
    }

    /// The paths that end in `ending`.
    pub fn paths(&self, ending: &str) -> Vec<String> {
        self.files()
            .into_iter()
            .map(|(path, _)| path)
            .filter(|path| path.ends_with(ending))
            .collect()
    }

    /// The text of the one file whose path ends in `ending`.
    #[track_caller]
    pub fn text(&self, ending: &str) -> String {
        let mut files = self.files();
        files.retain(|(path, _)| path.ends_with(ending));
        assert_eq!(files.len(), 1, "files that end in {ending}");
        String::from_utf8(files.remove(0).1).unwrap()
    }

    /// The file that the scripted agent's `count` step adds to.
    pub fn counter(&self) -> String {
        self.path("runs").display().to_string()
    }

    /// The task of each counted run, in order.
    pub fn runs(&self) -> Vec<String> {
        fs::read_to_string(self.counter()).unwrap_or_default().lines().map(str::to_owned).collect()
    }
}

impl Drop for World {
    fn drop(&mut self) {
        if let Some((emulator, _)) = self.ima.as_ref().filter(|_| !std::thread::panicking()) {
            assert_eq!(emulator.violations(), Vec::<String>::new(), "malformed requests");
        }
    }
}

pub fn files_below(dir: &Path) -> Vec<(String, Vec<u8>)> {
    let mut files = Vec::new();
    for entry in fs::read_dir(dir).into_iter().flatten().flatten() {
        let name = entry.file_name().to_string_lossy().into_owned();
        match entry.file_type().unwrap() {
            kind if kind.is_dir() => files.extend(
                files_below(&entry.path())
                    .into_iter()
                    .map(|(path, bytes)| (format!("{name}/{path}"), bytes)),
            ),
            kind if kind.is_file() => {
                files.extend(fs::read(entry.path()).map(|bytes| (name, bytes)))
            }
            _ => {}
        }
    }
    files
}

/// The text of an unsigned file whose header agrees with its name. `more` is further header lines.
pub fn by_hand(name: &str, more: &str, body: &str) -> String {
    let parts: Vec<_> = name.trim_end_matches(".md").rsplitn(4, '-').collect();
    let (status, round, task) = (parts[0], parts[2], parts[3]);
    format!(
        "---\ntask_id: {task}\nround: {round}\nstatus: {status}\ncreated_at: 2026-06-30 \
         09:00\n{more}---\n{body}\n"
    )
}
