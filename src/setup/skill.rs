//! The skill's file. Its last line holds a hash of the rest, which tells any version's untouched
//! copy from one that the owner wrote or edited.

use std::path::PathBuf;

use anyhow::Result;

use super::{Change, Plan};
use crate::protocol::Hash;

const SKILL: &str = include_str!("../../templates/SKILL.md");
const STAMP: &str = "\n<!-- kbmail setup ";

impl Plan {
    pub(super) fn put_skill(&mut self, file: PathBuf) -> Result<()> {
        self.change_skill(file, Some(&stamped(SKILL)), " For kbmail's, move it and run this again.")
    }

    pub(super) fn remove_skill(&mut self, file: PathBuf) -> Result<()> {
        self.change_skill(file, None, "")
    }

    fn change_skill(&mut self, file: PathBuf, text: Option<&str>, remedy: &str) -> Result<()> {
        let change = Change::whole(file, "the skill".into(), text)?;
        if change.found().is_none_or(is_ours) {
            return self.add(change);
        }
        let file = change.file.display();
        self.advice.push(format!("Kept {file}, which is not as kbmail wrote it.{remedy}"));
        Ok(())
    }
}

fn stamped(text: &str) -> String {
    format!("{text}{STAMP}{} -->\n", Hash::of(text).short())
}

fn is_ours(bytes: &[u8]) -> bool {
    let text = String::from_utf8_lossy(bytes);
    text == SKILL || text.rsplit_once(STAMP).is_some_and(|(body, _)| text == stamped(body))
}
