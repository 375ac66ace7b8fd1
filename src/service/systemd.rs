//! A systemd user unit.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use etcetera::BaseStrategy;

use super::{Service, as_text};

pub fn unit_path(service: &Service) -> Result<PathBuf> {
    let config = etcetera::base_strategy::Xdg::new()?.config_dir();
    Ok(config.join("systemd/user").join(unit_name(service)))
}

fn unit_name(service: &Service) -> String {
    format!("{}.service", service.name)
}

pub fn install(service: &Service, title: &str, program: &Path) -> Result<()> {
    let (unit, path) = (unit(title, program, service.home.dir())?, unit_path(service)?);
    service.tell(&["--user", "show", "--property=Version"]).context(
        "systemd has no session for this user; log in as the user, not through `su` or `sudo`",
    )?;
    fs_err::create_dir_all(path.with_file_name(""))?;
    fs_err::write(path, unit)?;
    service.tell(&["--user", "daemon-reload"])?;
    service.tell(&["--user", "enable", &unit_name(service)])?;
    service.tell(&["--user", "restart", &unit_name(service)])
}

pub fn uninstall(service: &Service) -> Result<()> {
    service.tell(&["--user", "disable", "--now", &unit_name(service)])?;
    fs_err::remove_file(unit_path(service)?)?;
    service.tell(&["--user", "daemon-reload"])
}

/// Lingering affects all of the user's services, so turning it on is left to the user.
pub fn lingering_advice() -> Option<String> {
    #[cfg(unix)]
    let user = rustix::process::getuid().as_raw().to_string();
    #[cfg(not(unix))]
    let user = String::new();
    let asked = Command::new("loginctl").args(["show-user", &user, "--property=Linger"]).output();
    let lingers = asked.is_ok_and(|said| said.stdout.trim_ascii() == b"Linger=yes");
    let advice = "It stops when you log out. To have it run from boot: `loginctl enable-linger`.";
    (!lingers).then(|| advice.to_owned())
}

fn unit(title: &str, program: &Path, home: &Path) -> Result<String> {
    let program = as_text(program)?;
    ensure!(
        !program.contains(['"', '\'', '\\']),
        "systemd starts no program with a quote or a backslash in its path; move {program}"
    );
    // The colon keeps systemd from expanding `$` in the line.
    let (program, home) = (quote(&format!(":{program}")), quote(as_text(home)?));
    Ok(format!(
        include_str!("../../templates/kbmail.service"),
        title = title,
        program = program,
        home = home
    ))
}

fn quote(word: &str) -> String {
    format!("\"{}\"", word.replace('\\', r"\\").replace('"', "\\\"").replace('%', "%%"))
}
