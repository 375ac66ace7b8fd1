//! Where programs and their libraries are installed, which a confined run has to read.

use std::io::Read;
use std::path::{Path, PathBuf};

use super::path::{is_within, resolve};
use super::secrets::folder_in;
use crate::agent::own_program;

#[rustfmt::skip]
const SYSTEM: &[&str] = &[
    "/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/etc", "/opt", "/proc", "/sys",
    "/snap", "/nix/store", "/home/linuxbrew", "/var/lib/dpkg", "/var/lib/ca-certificates",
    "/var/lib/texmf", "/var/cache/fontconfig",
    // Name servers. The file is often a link into one of the folders.
    "/etc/resolv.conf", "/run/systemd/resolve", "/run/resolvconf",
];

/// Under the user's own folder.
#[rustfmt::skip]
const USERS: &[&str] = &[
    ".cargo", ".rustup", ".pyenv", ".nvm", ".volta", ".bun", ".deno", ".asdf", ".sdkman", ".rbenv",
    "go", "miniconda3", "anaconda3", "miniforge3", ".local/bin", ".local/lib", ".local/pipx",
    ".local/share/pipx", ".local/share/uv/python", ".local/share/uv/tools", ".local/share/pnpm",
    ".local/share/fnm", ".local/share/mise", ".local/share/fonts",
    // git stops at a config that it cannot read.
    ".gitconfig", ".config/git", ".config/pip", ".pip",
];

/// Tools look for these in every folder above their own, and stop at one that they cannot read.
const INHERITED: &[&str] = &[
    ".cargo/config.toml",
    "rust-toolchain.toml",
    ".tool-versions",
    ".python-version",
    ".editorconfig",
];

/// Variables that name a toolchain or a store of certificates.
#[rustfmt::skip]
const NAMED_BY: &[&str] = &[
    "CARGO_HOME", "RUSTUP_HOME", "PYENV_ROOT", "VIRTUAL_ENV", "CONDA_PREFIX", "NVM_DIR", "GOROOT",
    "JAVA_HOME", "SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
];

/// The system's software, the user's toolchains, what is on `PATH`, and kbmail itself.
pub fn installed(workspace: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = SYSTEM.iter().map(PathBuf::from).collect();
    let user = std::env::home_dir();
    paths.extend(user.iter().flat_map(|user| USERS.iter().map(|name| user.join(name))));
    for folder in workspace.ancestors().skip(1) {
        paths.extend(INHERITED.iter().map(|name| folder.join(name)));
    }
    paths.extend(NAMED_BY.iter().copied().filter_map(folder_in));
    let search = std::env::var_os("PATH").unwrap_or_default();
    for folder in std::env::split_paths(&search).filter(|folder| folder.is_absolute()) {
        paths.push(prefix(&folder).unwrap_or(folder));
    }
    paths.extend(own_program().map(Path::to_owned));
    paths
}

/// A program with the rest of its installation, and the same for a script's interpreter.
pub fn installation(program: &Path) -> Vec<PathBuf> {
    let Ok(program) = which::which(program) else { return Vec::new() };
    let interpreter = interpreter(&program);
    let mut paths = Vec::new();
    for named in [program].into_iter().chain(interpreter) {
        // A virtual environment's Python is a link to another, and needs both installations.
        for file in resolve(&named).into_iter().chain([named]) {
            let packages = file.ancestors().filter(|up| up.ends_with("node_modules")).last();
            let whole = packages.map(Path::to_owned).or_else(|| prefix(file.parent()?));
            paths.push(whole.unwrap_or(file));
        }
    }
    paths
}

fn interpreter(script: &Path) -> Option<PathBuf> {
    let mut start = Vec::new();
    std::fs::File::open(script).ok()?.take(256).read_to_end(&mut start).ok()?;
    let line = String::from_utf8_lossy(start.strip_prefix(b"#!")?);
    line.split_whitespace().next().map(PathBuf::from).filter(|path| path.is_absolute())
}

/// The folder that holds `bin` and `lib`, unless the user's own files are in it too.
fn prefix(bin: &Path) -> Option<PathBuf> {
    let prefix = bin.parent().filter(|up| bin.ends_with("bin") && up.join("lib").is_dir())?;
    let personal = resolve(&std::env::home_dir()?.join(".local"))?;
    (!is_within(&personal, &resolve(prefix)?)).then(|| prefix.to_owned())
}
