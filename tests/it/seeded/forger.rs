//! A stranger who can write to the folder, and has no trusted key.

use fastrand::Rng;
use kbmail::protocol::{Draft, FileName, Hash, SecretKey, Status, decode};
use kbmail::store::{Area, Shelf};

use super::site::{MAILBOX, name};
use crate::simulation::hour;

/// In every text of the stranger's.
pub const MARK: &str = "FORGED";

pub fn is_forged(bytes: &[u8]) -> bool {
    str::from_utf8(bytes).is_ok_and(|text| text.contains(MARK))
}

/// A file in a trusted agent's name, with its path: a new task or, given a real handoff, something
/// that would end or redirect that one. It is unsigned, or signed with the wrong key.
pub fn forge(handoff: Option<(&str, &[u8])>, team: usize, rng: &mut Rng) -> (String, Vec<u8>) {
    let mut anyone = || name(rng.usize(..team));
    let (one, other) = (anyone(), anyone());
    let draft = match handoff {
        None => {
            let status = if rng.bool() { "pending" } else { "open" };
            let file = format!("stranger{}-01-{one}-{status}.md", rng.u8(..));
            Draft::new(file.parse().unwrap(), other, MARK)
        }
        Some((path, bytes)) => {
            let real: FileName = path.rsplit('/').next().unwrap().parse().unwrap();
            let (opener, next) = (real.sender.clone(), real.round.next().unwrap());
            let draft = match rng.u8(..5) {
                0 => Draft::new(FileName { status: Status::Cancelled, ..real }, other, MARK),
                1 => Draft::new(FileName { round: next, ..real }, other, MARK),
                2 => {
                    let file = FileName { round: next, sender: one.clone(), ..real };
                    Draft { again: true, opener: Some(opener), ..Draft::new(file, one, MARK) }
                }
                choice => {
                    let status = if choice == 3 { Status::Done } else { Status::Running };
                    Draft::new(FileName { sender: one, status, ..real }, opener, MARK)
                }
            };
            Draft { re: Some(Hash::of(decode(bytes))), ..draft }
        }
    };
    let sealed = draft.seal(&SecretKey::from_seed([99; 32]), MAILBOX, hour(0.0).into()).unwrap();
    let is_unsigned = rng.bool();
    let lines = sealed.text.split_inclusive('\n');
    let text: String = lines.filter(|line| !(is_unsigned && line.starts_with("sig: "))).collect();
    (Shelf::from(Area::of(sealed.name.status)).path_of(&sealed.name.to_string()), text.into())
}
