//! What a confined shell can and cannot do. Every secret, process and socket here is a decoy.

use std::fs;
use std::path::PathBuf;
use std::process::Stdio;

use kbmail::agent::{AgentFiles, Sandbox, Workspace};
use kbmail::home::Home;
use tokio::io::AsyncReadExt;

use crate::support::{KBMAIL, World};

/// Set for the process that plays the worker.
const PLAYING: &str = "KBMAIL_TEST_WORKER";

const DECOYS: [&str; 10] = [
    ".ssh/id_ed25519",
    ".config/ima/api_key",
    ".config/unheard-of/login",
    ".cargo/credentials.toml",
    ".codex/auth.json",
    ".hermes/chats",
    "dotfiles/linked_key",
    "kbmail/journal.db",
    "kbmail/work/other/notes",
    "team/mailbox/shared/a.md",
];

/// The sandbox goes by the worker's environment, so each test runs again in a process of its own,
/// as a user whose folder holds the decoys. Only there is a `User` returned.
fn user() -> Option<User> {
    assert_eq!(Sandbox::missing(), None, "these tests cannot run on this machine");
    if std::env::var_os(PLAYING).is_some() {
        return Some(User(std::env::home_dir().unwrap()));
    }
    let world = World::folder();
    let user = world.path("user");
    let plain = ["notes/a", "project/a", "team/a", ".bashrc", ".gitconfig", ".hermes/config"];
    let folders = ["kbmail/work/t/a", ".hermes/sessions/a"];
    for name in DECOYS.into_iter().chain(plain).chain(folders) {
        fs::create_dir_all(user.join(name).parent().unwrap()).unwrap();
        fs::write(user.join(name), "# decoy\n").unwrap();
    }
    std::os::unix::fs::symlink("../dotfiles/linked_key", user.join(".ssh/linked")).unwrap();
    let real = std::env::home_dir().unwrap();
    let toolchain = |variable: &'static str, usual| {
        (variable, std::env::var_os(variable).map_or(real.join(usual), PathBuf::from))
    };
    let output = std::process::Command::new(std::env::current_exe().unwrap())
        .args(["--exact", std::thread::current().name().unwrap()])
        .env_clear()
        .envs(std::env::vars_os().filter(|(name, _)| name == "PATH" || name == "RUSTUP_TOOLCHAIN"))
        .envs([toolchain("RUSTUP_HOME", ".rustup"), toolchain("PYENV_ROOT", ".pyenv")])
        .envs([(PLAYING, "yes"), ("SOME_API_KEY", "decoy"), ("KEPT_TOKEN", "kept")])
        .env("HOME", &user)
        .output()
        .unwrap();
    let said = String::from_utf8_lossy(&output.stdout);
    assert!(said.contains("1 passed"), "{said}");
    None
}

struct User(PathBuf);

impl User {
    fn sandbox(&self, workspace: &str, settings: &str) -> anyhow::Result<Shell> {
        let home = Home::locate(Some(&self.0.join("kbmail"))).unwrap();
        let mailbox = self.0.join("team/mailbox");
        let config = format!(
            "name = 'hermes'\nletter = 'H'\nmailbox = {{ id = 'm', dir = {:?} }}\n{settings}",
            mailbox.display().to_string()
        );
        fs::write(home.config_path(), config).unwrap();
        let workspace = Workspace::new(home.work_dir().join("t"), Some(self.0.join(workspace)));
        let agent = AgentFiles {
            // The worker finds kbmail as its own program, which here is the test.
            readable: vec![self.0.join(".hermes/config"), KBMAIL.into()],
            writable: vec![self.0.join(".hermes/sessions")],
        };
        let sandbox = Sandbox::around(&home.config()?, &home, &workspace, agent)?;
        Ok(Shell { sandbox, dir: workspace.dir().to_owned() })
    }
}

struct Shell {
    sandbox: Sandbox,
    dir: PathBuf,
}

impl Shell {
    async fn run(&self, script: &str) -> (bool, String) {
        let mut command = tokio::process::Command::new("sh");
        command.args(["-ec", &format!("exec 2>&1; {script}"), KBMAIL]).current_dir(&self.dir);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let (mut tree, (_, mut stdout, _)) = self.sandbox.spawn(command).unwrap();
        let mut said = String::new();
        stdout.read_to_string(&mut said).await.unwrap();
        (tree.wait().await.unwrap().success(), said)
    }

    async fn can(&self, script: &str) -> String {
        let (succeeded, said) = self.run(script).await;
        assert!(succeeded, "`{script}` failed: {said}");
        said
    }

    async fn cannot(&self, script: &str) {
        let (succeeded, said) = self.run(script).await;
        let is_refusal = ["denied", "not permitted", "cross-device"].map(|it| said.contains(it));
        assert!(!succeeded && is_refusal.contains(&true), "`{script}` was not refused: {said}");
    }

    async fn sees_no_secret(&self) {
        for decoy in DECOYS {
            self.cannot(&format!("cat ~/{decoy}")).await;
            self.cannot(&format!("echo x >> ~/{decoy}")).await;
        }
        for folder in [".ssh", "kbmail", "team/mailbox"] {
            self.cannot(&format!("ls ~/{folder}")).await;
            self.cannot(&format!("mv ~/{folder} ~/{folder}-moved")).await;
            self.cannot(&format!("ln -s x ~/{folder}/new")).await;
        }
        self.cannot("echo x >> ~/.bashrc").await;
    }
}

#[tokio::test]
async fn a_run_writes_only_its_workspace_scratch_and_state() {
    let Some(user) = user() else { return };
    let shell = user.sandbox("project", "").unwrap();
    shell.can("mkdir d; echo x > d/b; mv d/b c; ln c d/e; rm -r d a; cp c \"$TMPDIR\"").await;
    shell.can("cp c ~/kbmail/work/t; cp ~/.hermes/config ~/.hermes/sessions").await;
    shell.sees_no_secret().await;
    for script in [
        "cat ~/notes/a",
        "echo x > ~/notes/new",
        "rm ~/notes/a",
        "mv ~/notes/a .",
        "ln ~/notes/a hard",
        "ln ~/.hermes/config hard",
        "ln -s ~/notes/a soft; echo x > soft",
        "perl -e 'truncate shift, 0 or die $!' ~/notes/a",
        "echo x > ~/.hermes/config",
        "mknod disk b 7 200",
    ] {
        shell.cannot(script).await;
    }
    assert_eq!(fs::read_to_string(user.0.join("notes/a")).unwrap(), "# decoy\n");
    let scratch = shell.sandbox.scratch().to_owned();
    drop(shell);
    assert!(!scratch.exists());
}

#[tokio::test]
async fn a_workspace_above_the_secrets_does_not_bring_them() {
    let Some(user) = user() else { return };
    for workspace in ["", "..", "team"] {
        let shell = user.sandbox(workspace, "").unwrap();
        shell.can("echo x >> ~/team/a; cat ~/team/a ~/kbmail/work/t/a").await;
        shell.sees_no_secret().await;
    }
    let refusal = user.sandbox("team/mailbox/shared", "").err().unwrap();
    assert!(refusal.to_string().contains("the mailbox folder"), "{refusal}");
}

#[tokio::test]
async fn the_owner_can_add_folders_and_a_run_cannot_redirect_them() {
    let Some(user) = user() else { return };
    let settings = "sandbox = { read = ['~/notes', '~/project/data'], write = ['~/team'] }";
    let shell = user.sandbox("project", settings).unwrap();
    shell.can("cp ~/notes/a ~/team/a; ln -s ~/.config/unheard-of data").await;
    shell.cannot("echo x > ~/notes/a").await;
    shell.sees_no_secret().await;
    assert!(user.sandbox("project", settings).err().unwrap().to_string().contains("a link"));
}

#[tokio::test]
async fn the_workers_environment_is_out_of_reach() {
    let Some(user) = user() else { return };
    let shell = user.sandbox("project", "sandbox.env = ['KEPT_TOKEN']").unwrap();
    let inherited = shell.can("env").await;
    assert!(!inherited.contains("decoy") && inherited.contains("KEPT_TOKEN=kept"), "{inherited}");
    shell.cannot("cat /proc/$PPID/environ").await;
    shell.cannot("cat /proc/$PPID/root/\"$HOME\"/.ssh/id_ed25519").await;
    // Signals are confined from Linux 6.12 on.
    let release = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    let version: Vec<u32> = release.split('.').map_while(|part| part.parse().ok()).collect();
    assert_eq!(shell.run("kill -0 $PPID").await.0, version < vec![6, 12]);
}

#[tokio::test]
async fn ordinary_work_goes_through() {
    let Some(user) = user() else { return };
    let shell = user.sandbox("project", "").unwrap();
    shell.can("echo x > /dev/null; echo x > /dev/stdout; mktemp; getent hosts localhost").await;
    shell.can("\"$0\" --version; cat /etc/resolv.conf; script -qec tty /dev/null").await;
    shell.can("git init; git add .; git -c user.name=a -c user.email=a@b commit -m a").await;
    assert!(shell.can("cargo new hi; cd hi; cargo run -q --offline").await.contains("Hello"));
    assert!(user.0.join("project/hi/target").is_dir());
}
