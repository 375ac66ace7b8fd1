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
    let view = home
        .and_then(|home| Mailbox::open(&home, &Environment::real()).ok())
        .map(|mailbox| mailbox.view());
    let check_one = |path: &PathBuf| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        Checked {
            file: path.display().to_string(),
            ..mailbox::check(&name, read(path), view.as_ref().map(|view| &view.viewer))
        }
    };
    let results: Vec<_> = files.iter().map(check_one).collect();
    screen.result(&results, || {
        let describe = |checked: &Checked| match checked.ok {
            true => format!("{}: ok\n", one_line(&checked.file)),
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

fn read(path: &Path) -> Result<Vec<u8>, Invalid> {
    let real = dunce::canonicalize(path)
        .map_err(|error| Invalid(format!("it cannot be read: {error}")))?;
    folder::read_file(&real, RAW_SIZE_LIMIT).map_err(|error| match error {
        store::Error::TooLarge(size) => Invalid::oversized(size),
        error => Invalid(error.to_string()),
    })
}
