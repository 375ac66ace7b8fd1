//! One user's machine, on which the real `kbmail` binary runs.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};

use kbmail::clock::Clock;
use kbmail::mailbox::Environment;
use kbmail::store::ima::{Access, Credentials};
use serde_json::Value;

use super::eventually;

pub const KBMAIL: &str = env!("CARGO_BIN_EXE_kbmail");

pub struct Machine {
    pub name: String,
    /// Stands in for the user's own folder, so that nothing of the real user's is read.
    pub user: PathBuf,
    pub home: PathBuf,
    pub program: PathBuf,
    /// Its environment. `None` removes a variable.
    pub variables: Vec<(String, Option<String>)>,
}

#[derive(Debug)]
pub struct Output {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Machine {
    pub(super) fn new(name: &str, user: PathBuf, variables: &[(&str, &str)]) -> Self {
        let mut machine = Self {
            name: name.to_owned(),
            home: user.join("kbmail"),
            user,
            program: KBMAIL.into(),
            variables: Vec::new(),
        };
        let user = machine.user.display().to_string();
        for (name, value) in
            variables.iter().copied().chain([("HOME", &*user), ("USERPROFILE", &user)])
        {
            machine.set(name, Some(value));
        }
        for name in
            ["IMA_OPENAPI_CLIENTID", "IMA_OPENAPI_APIKEY", "KBMAIL_CHANNEL", "OPENAI_API_KEY"]
        {
            machine.set(name, None);
        }
        machine
    }

    pub fn set(&mut self, variable: &str, value: Option<&str>) {
        self.variables.push((variable.to_owned(), value.map(str::to_owned)));
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(&self.program);
        command
            .args(args)
            .env("KBMAIL_HOME", &self.home)
            .current_dir(&self.user)
            .stdin(Stdio::null());
        for (name, value) in &self.variables {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        command
    }

    pub fn run(&self, args: &[&str]) -> Output {
        self.typing("", args)
    }

    /// Runs a command with `input` on its stdin.
    pub fn typing(&self, input: &str, args: &[&str]) -> Output {
        let mut child = self
            .command(args)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        // A command that asks nothing may have ended already.
        _ = child.stdin.take().unwrap().write_all(input.as_bytes());
        let output = child.wait_with_output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Output {
            code: output.status.code().unwrap(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }

    /// The stdout of a command that has to succeed.
    #[track_caller]
    pub fn ok(&self, args: &[&str]) -> String {
        let output = self.run(args);
        assert_eq!(output.code, 0, "{} ran {args:?}: {output:#?}", self.name);
        output.stdout
    }

    /// The stderr of a command that has to fail.
    #[track_caller]
    pub fn fails(&self, args: &[&str]) -> String {
        let output = self.run(args);
        assert_eq!(output.code, 1, "{} ran {args:?}: {output:#?}", self.name);
        output.stderr
    }

    #[track_caller]
    pub fn json(&self, args: &[&str]) -> Value {
        serde_json::from_str(&self.ok(&[&["--json"], args].concat())).unwrap()
    }

    /// Gives the new task's id.
    #[track_caller]
    pub fn send(&self, args: &[&str]) -> String {
        self.json(&[&["send"], args].concat())["task"].as_str().unwrap().to_owned()
    }

    #[track_caller]
    pub fn report(&self, task: &str) -> Value {
        self.json(&["wait", task, "--timeout", "90"])
    }

    #[track_caller]
    pub fn status_of(&self, task: &str) -> String {
        self.json(&["show", task])["status"].as_str().unwrap().to_owned()
    }

    /// Does all that is due, with the scripted agent. Gives the worker's log.
    #[track_caller]
    pub fn work(&self, steps: &[&str]) -> String {
        let output = self.run(&["run", "--once", "--exec", &agent(steps)]);
        assert_eq!(output.code, 0, "{output:#?}");
        output.stderr
    }

    /// Starts a worker that runs the scripted agent or, with no steps, only syncs.
    pub fn start(&self, steps: &[&str]) -> Worker {
        let log = tempfile::Builder::new()
            .prefix("worker")
            .tempfile_in(&self.user)
            .unwrap()
            .keep()
            .unwrap();
        let mut command = self.command(&["run"]);
        if !steps.is_empty() {
            command.args(["--exec", &agent(steps)]);
        }
        let worker = Worker {
            child: command.stdout(Stdio::null()).stderr(log.0).spawn().unwrap(),
            log: log.1,
        };
        eventually("the worker starts", || worker.log().contains(&format!("{} is ", self.name)));
        worker
    }

    /// What this machine's variables amount to, for a test that calls the library.
    pub fn environment(&self, clock: Clock) -> Environment {
        let variable = |wanted: &str| {
            self.variables.iter().rfind(|(name, _)| name == wanted).unwrap().1.clone().unwrap()
        };
        let ima = Access {
            address: variable("IMA_BASE_URL"),
            upload_address: Some(variable("IMA_COS_URL")),
            pace: std::time::Duration::ZERO,
            credentials: vec![Credentials {
                client_id: variable("IMA_CLIENT_ID"),
                api_key: variable("IMA_API_KEY"),
                source: "the test".to_owned(),
            }],
            credential_dir: None,
            ..Access::from_environment()
        };
        Environment { clock, ima, disk: std::sync::Arc::new(kbmail::store::folder::Threads) }
    }

    /// Sets a key such as `worker.attempts` to a TOML value.
    pub fn configure(&self, key: &str, value: &str) {
        let home = kbmail::home::Home::locate(Some(&self.home)).unwrap();
        let item = toml_edit::value(value.parse::<toml_edit::Value>().unwrap());
        home.edit_config(|config| match key.split_once('.') {
            Some((table, key)) => config.entry(table).or_insert_with(toml_edit::table)[key] = item,
            None => config[key] = item,
        })
        .unwrap();
    }

    /// Adds tables to the end of its config.
    pub fn add_config(&self, tables: &str) {
        let path = self.home.join("config.toml");
        let config = fs::read_to_string(&path).unwrap() + "\n" + tables;
        kbmail::home::write_privately(&path, config.as_bytes()).unwrap();
    }

    /// Removes whatever in the home has a name for which `doomed` holds.
    pub fn lose(&self, doomed: impl Fn(&str) -> bool) {
        for entry in fs::read_dir(&self.home)
            .unwrap()
            .flatten()
            .filter(|entry| doomed(&entry.file_name().to_string_lossy()))
        {
            fs::remove_file(entry.path()).or_else(|_| fs::remove_dir_all(entry.path())).unwrap();
        }
    }

    /// Every file in the home, by its path there.
    pub fn files(&self) -> Vec<(String, Vec<u8>)> {
        super::world::files_below(&self.home)
    }
}

/// A running `kbmail run`, which is killed when dropped.
pub struct Worker {
    child: Child,
    log: PathBuf,
}

impl Worker {
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap()).into_owned()
    }

    /// As `kill -9` does.
    pub fn kill(self) {}

    pub fn exit(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().unwrap()
    }

    #[cfg(unix)]
    pub fn signal(&self, signal: rustix::process::Signal) {
        rustix::process::kill_process(rustix::process::Pid::from_child(&self.child), signal)
            .unwrap();
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("The worker's log:\n{}", self.log());
        }
    }
}

/// The `--exec` command for the scripted agent with these steps.
pub fn agent(steps: &[&str]) -> String {
    let program = Path::new(KBMAIL)
        .with_file_name("examples")
        .join(format!("scripted-agent{}", std::env::consts::EXE_SUFFIX));
    assert!(
        program.exists(),
        "the scripted agent is missing; run `cargo build --examples`, or a plain `cargo test`"
    );
    let words = [program.as_path()].into_iter().chain(steps.iter().map(Path::new));
    words.map(kbmail::agent::quote).collect::<Vec<_>>().join(" ")
}
