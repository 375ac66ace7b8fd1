//! What no run may see. The policy and the sandbox both go by this list.

use std::path::{Path, PathBuf};

use super::path::{children, resolve};
use crate::home::{Config, Home};

/// Under the user's own folder.
#[rustfmt::skip]
const CREDENTIALS: &[&str] = &[
    // IMA, keys and password stores
    ".config/ima", ".ssh", ".gnupg", ".pki", ".password-store", ".local/share/keyrings",
    ".local/share/kwalletd", ".Xauthority", ".vault-token", ".config/op", ".config/sops",
    "Library/Keychains", "AppData/Roaming/Microsoft/Credentials",
    "AppData/Local/Microsoft/Credentials", "AppData/Roaming/Microsoft/Protect",
    "AppData/Roaming/gnupg",
    // Clouds and databases
    ".aws", ".azure", ".config/gcloud", "AppData/Roaming/gcloud", ".kube", ".docker", ".aliyun",
    ".tccli", ".cos.conf", ".cos.yaml", ".ossutilconfig", ".s3cfg", ".oci", ".config/rclone",
    ".terraform.d", ".pgpass", ".my.cnf",
    // Git and package registries
    ".git-credentials", ".config/git/credentials", ".netrc", "_netrc", ".config/gh",
    "AppData/Roaming/GitHub CLI", ".config/glab-cli", ".npmrc", ".pypirc", ".cargo/credentials",
    ".cargo/credentials.toml", ".gem/credentials", ".m2/settings.xml", ".gradle/gradle.properties",
    ".cache/huggingface/token", ".cache/huggingface/stored_tokens",
    // Browsers and mail
    ".mozilla", ".thunderbird", ".config/google-chrome", ".config/chromium",
    ".config/microsoft-edge", ".config/BraveSoftware", "snap/firefox", "snap/chromium", ".var/app",
    "AppData/Local/Google/Chrome/User Data", "AppData/Local/Microsoft/Edge/User Data",
    "AppData/Roaming/Mozilla", "Library/Application Support/Google/Chrome",
    "Library/Application Support/Firefox", "Library/Cookies",
    // What was typed at a prompt
    ".bash_history", ".zsh_history", ".local/share/fish/fish_history",
    "AppData/Roaming/Microsoft/Windows/PowerShell/PSReadLine",
    // Agents' logins
    ".hermes", "AppData/Local/hermes", ".codebuddy", ".local/share/CodeBuddyExtension",
    "AppData/Local/CodeBuddyExtension", ".workbuddy", ".workbuddy-ai", ".claude", ".claude.json",
    ".codex", ".gemini", ".openclaw", ".config/github-copilot",
];

/// Variables that move one of those elsewhere.
const MOVED_BY: &[&str] = &[
    "HERMES_HOME",
    "CODEBUDDY_CONFIG_DIR",
    "CLAUDE_CONFIG_DIR",
    "CODEX_HOME",
    "GNUPGHOME",
    "DOCKER_CONFIG",
    "KUBECONFIG",
    "AWS_SHARED_CREDENTIALS_FILE",
    "GOOGLE_APPLICATION_CREDENTIALS",
];

/// Variables that move a folder above some of them.
const BASES: &[(&str, &str)] = &[
    (".config", "XDG_CONFIG_HOME"),
    (".local/share", "XDG_DATA_HOME"),
    (".cargo", "CARGO_HOME"),
    ("AppData/Roaming", "APPDATA"),
    ("AppData/Local", "LOCALAPPDATA"),
];

/// The system keeps these from everyone but root.
#[cfg(unix)]
const ROOTS_OWN: &[&str] =
    &["/etc/shadow", "/etc/shadow-", "/etc/gshadow", "/etc/ssh", "/etc/ssl/private"];

pub struct Secret {
    pub path: PathBuf,
    /// What it is, for a refusal.
    pub kind: &'static str,
}

/// Each is listed where its name stands and, if that is a link, where it leads.
pub fn secrets(config: &Config, home: &Home) -> Vec<Secret> {
    let homes = [Some(home.clone()), Home::locate(None).ok()].into_iter().flatten();
    let homes = homes.map(|home| (home.dir().to_owned(), "kbmail's home"));
    let mailbox = config.mailbox.dir.clone().map(|dir| (dir, "the mailbox folder"));
    let credentials = credentials(config).into_iter().map(|path| (path, "the owner's credentials"));
    let mut secrets: Vec<Secret> = Vec::new();
    for (path, kind) in homes.chain(mailbox).chain(credentials) {
        let Ok(path) = std::path::absolute(path) else { continue };
        let name = path.parent().and_then(resolve).zip(path.file_name());
        let places = [name.map(|(folder, name)| folder.join(name)), resolve(&path)];
        secrets.extend(places.into_iter().flatten().map(|path| Secret { path, kind }));
    }
    secrets.dedup_by(|one, other| one.path == other.path);
    secrets
}

fn credentials(config: &Config) -> Vec<PathBuf> {
    let user = std::env::home_dir();
    let mut paths: Vec<_> = MOVED_BY.iter().copied().filter_map(folder_in).collect();
    for runner in config.runners.values() {
        paths.extend(MOVED_BY.iter().filter_map(|name| runner.env.get(*name)).map(PathBuf::from));
    }
    paths.extend(user.iter().flat_map(|user| CREDENTIALS.iter().map(|name| user.join(name))));
    for &(usual, variable) in BASES {
        let Some(base) = folder_in(variable) else { continue };
        let below = CREDENTIALS.iter().filter_map(|name| Path::new(name).strip_prefix(usual).ok());
        paths.extend(below.map(|rest| base.join(rest)));
    }
    // A dotfile manager leaves links in `~/.ssh`, and keeps the keys themselves elsewhere.
    let linked = paths.iter().flat_map(|folder| children(folder));
    paths.extend(linked.filter(|path| path.is_symlink() && path.is_file()).collect::<Vec<_>>());
    #[cfg(unix)]
    if rustix::process::geteuid().is_root() {
        paths.extend(ROOTS_OWN.iter().map(PathBuf::from));
    }
    paths
}

pub fn folder_in(variable: &str) -> Option<PathBuf> {
    std::env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute())
}
