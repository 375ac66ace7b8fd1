//! `check`.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::Reported;
use super::screen::{Screen, one_line};
use crate::home::Home;
use crate::mailbox::{self, Checked, Environment, Mailbox};
use crate::protocol::{Invalid, RAW_SIZE_LIMIT};
use crate::store::{self, folder};

pub fn check(home: Option<Home>, files: &[PathBuf], screen: Screen) -> Result<()> {
    // A home is not needed, but where there is one, its cards tell whose aliases are whose.
    let mailbox = home.and_then(|home| Mailbox::open(&home, &Environment::real()).ok());
    let view = mailbox.as_ref().map(Mailbox::view);
    let check_one = |path: &PathBuf| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let checked = mailbox::check(&name, read(path), view.as_ref().map(|view| &view.viewer));
        let advice = advise(mailbox.as_ref(), &checked);
        Checked { file: path.display().to_string(), advice, ..checked }
    };
    let results: Vec<_> = files.iter().map(check_one).collect();
    screen.result(&results, || {
        let describe = |checked: &Checked| match checked.ok {
            true => {
                let advice = checked.advice.iter().map(|advice| format!("  Advice: {advice}\n"));
                format!("{}: ok\n{}", one_line(&checked.file), advice.collect::<String>())
            }
            false => checked
                .problems
                .iter()
                .map(|problem| one_line(&format!("{}: {problem}", checked.file)) + "\n")
                .collect(),
        };
        results.iter().map(describe).collect()
    })?;
    if results.iter().all(|checked| checked.ok) { Ok(()) } else { Err(Reported.into()) }
}

/// Against the task's earlier mail too, where this home has it.
fn advise(mailbox: Option<&Mailbox>, checked: &Checked) -> Vec<String> {
    let task = mailbox.zip(checked.task.as_ref()).and_then(|(it, id)| it.find(&id.key()).ok());
    let own = (checked.round, checked.status.is_some_and(|status| status.is_report()));
    let earlier = task.iter().flat_map(|task| task.mail());
    let earlier = earlier.filter(|it| (Some(it.file.name.round), it.status().is_report()) < own);
    crate::context::advice(checked.body.as_deref().unwrap_or_default(), earlier)
}

fn read(path: &Path) -> Result<Vec<u8>, Invalid> {
    let real = dunce::canonicalize(path)
        .map_err(|error| Invalid(format!("it cannot be read: {error}")))?;
    folder::read_file(&real, RAW_SIZE_LIMIT).map_err(|error| match error {
        store::Error::TooLarge(size) => Invalid::oversized(size),
        error => Invalid(error.to_string()),
    })
}
