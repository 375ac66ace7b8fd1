//! Everything that reaches the terminal passes through here, so no file's text can steer it.

use std::borrow::Cow;
use std::io::{self, BufRead, IsTerminal, Write};
use std::time::Duration;

use anyhow::{Result, bail};
use indicatif::ProgressBar;
use serde::Serialize;
use unicode_width::UnicodeWidthStr;

#[derive(Clone, Copy)]
pub struct Screen {
    pub json: bool,
}

impl Screen {
    /// Prints a command's result, as JSON or as `text`.
    pub fn result(self, value: &impl Serialize, text: impl FnOnce() -> String) -> Result<()> {
        if !self.json {
            return self.say(&text());
        }
        let json = serde_json::to_string(value)?;
        print(&replace_unsafe(&json, |c| {
            c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")).collect()
        }))
    }

    /// Prints part of a result that only people need.
    pub fn say(self, text: &str) -> Result<()> {
        if self.json || text.is_empty() { Ok(()) } else { print(&inert(text.trim_end())) }
    }
}

fn print(text: &str) -> Result<()> {
    let mut stdout = io::stdout().lock();
    Ok(stdout.write_all(format!("{text}\n").as_bytes()).and_then(|()| stdout.flush())?)
}

/// A remark on stderr.
pub fn note(text: &str) {
    _ = writeln!(io::stderr(), "{}", inert(text));
}

/// Shows what is being decided, and asks unless the user has said `yes` already.
pub fn confirm(subject: &str, question: &str, yes: bool) -> Result<()> {
    note(subject);
    if yes {
        return Ok(());
    }
    _ = write!(io::stderr(), "{} [y/N] ", inert(question));
    let mut answer = String::new();
    if io::stdin().lock().read_line(&mut answer)? == 0 {
        bail!("nobody is there to answer, so nothing was changed; add --yes to agree");
    }
    match &*answer.trim().to_lowercase() {
        "y" | "yes" | "是" => Ok(()),
        _ => bail!("nothing was changed"),
    }
}

/// Shows that `work` is under way, if someone is watching.
pub async fn busy<T>(doing: &str, work: impl Future<Output = T>) -> T {
    let mut work = std::pin::pin!(work);
    if let Ok(done) = tokio::time::timeout(Duration::from_millis(400), &mut work).await {
        return done;
    }
    let spinner = match io::stderr().is_terminal() {
        true => ProgressBar::new_spinner()
            .with_message(inert(doing).into_owned())
            .with_finish(indicatif::ProgressFinish::AndClear),
        false => ProgressBar::hidden(),
    };
    loop {
        spinner.tick();
        if let Ok(done) = tokio::time::timeout(Duration::from_millis(120), &mut work).await {
            return done;
        }
    }
}

/// Columns that line up with Chinese text in them.
pub fn table<const N: usize>(rows: &[[&str; N]]) -> String {
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].width()).max().unwrap_or(0));
    let mut text = String::new();
    for row in rows {
        for (cell, width) in row.iter().zip(widths).take(N - 1) {
            text += cell;
            text.extend(std::iter::repeat_n(' ', width + 2 - cell.width()));
        }
        text += row[N - 1];
        text.truncate(text.trim_end_matches(' ').len());
        text.push('\n');
    }
    text
}

/// Sets a sender's text off from our own, so that it cannot pass for another file's heading.
pub fn indented(text: &str) -> String {
    text.lines()
        .map(|line| if line.is_empty() { "\n".to_owned() } else { format!("    {line}\n") })
        .collect()
}

/// For a name from the folder, which has to stay on its line.
pub fn one_line(text: &str) -> String {
    text.replace('\n', "\\n")
}

fn inert(text: &str) -> Cow<'_, str> {
    replace_unsafe(text, |c| c.escape_default().to_string())
}

/// Control characters, the marks that reverse the direction of text, and the tag characters, which
/// spell words that a model reads and the owner who approves them cannot see.
fn replace_unsafe(text: &str, escape: fn(char) -> String) -> Cow<'_, str> {
    let is_unsafe = |c: char| {
        (c.is_control() && !matches!(c, '\n' | '\t'))
            || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{e0000}'..='\u{e007f}')
    };
    if !text.contains(is_unsafe) {
        return text.into();
    }
    text.chars().map(|c| if is_unsafe(c) { escape(c) } else { c.to_string() }).collect()
}

/// The log's way to stderr. Each write is one whole event.
pub struct LogWriter;

impl Write for LogWriter {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        note(&one_line(String::from_utf8_lossy(event).trim()));
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
