//! A task in Windows' Task Scheduler. It is given as XML, since `schtasks` has no options that lift
//! the 72-hour limit or allow battery power, and it starts under a console host without a window.

use std::path::Path;

use anyhow::{Context, Result, bail};

use super::{Service, as_text};

pub fn install(service: &Service, title: &str, program: &Path) -> Result<()> {
    let user =
        std::env::var("USERNAME").context("USERNAME is not set; use an ordinary terminal")?;
    let user =
        std::env::var("USERDOMAIN").map(|domain| format!(r"{domain}\{user}")).unwrap_or(user);
    let task = format!(
        include_str!("../../templates/logon-task.xml"),
        title = escape(title),
        user = escape(&user),
        program = argument(program)?,
        home = argument(service.home.dir())?,
    );
    let utf16 = "\u{feff}".encode_utf16().chain(task.encode_utf16()).flat_map(u16::to_le_bytes);
    let file = tempfile::Builder::new().suffix(".xml").tempfile_in(service.home.dir())?;
    let file = file.into_temp_path();
    fs_err::write(&file, utf16.collect::<Vec<_>>())?;
    service.tell(&["/Create", "/TN", &service.name, "/XML", as_text(&file)?, "/F"])?;
    // If it is running already, this does nothing, and the launcher takes up the new record.
    service.tell(&["/Run", "/TN", &service.name])
}

/// The launcher ends by itself, since its record has gone.
pub fn uninstall(service: &Service) -> Result<()> {
    service.tell(&["/Delete", "/TN", &service.name, "/F"])
}

/// By the exit code, since what `schtasks` prints is in the user's language.
pub fn exists(service: &Service) -> bool {
    service.tell(&["/Query", "/TN", &service.name]).is_ok()
}

fn argument(path: &Path) -> Result<String> {
    let text = as_text(path)?;
    // The scheduler expands `%NAME%` if it knows the name, and has no way to escape that.
    let mut enclosed = text.split('%').skip(1).take(text.matches('%').count().saturating_sub(1));
    if let Some(name) = enclosed.find(|name| !name.is_empty() && std::env::var_os(name).is_some()) {
        bail!("Task Scheduler would replace %{name}% in {text}; use a path without it");
    }
    // A final backslash would escape the quote.
    let closing = if text.ends_with('\\') { "\\" } else { "" };
    Ok(escape(&format!("\"{text}{closing}\"")))
}

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
