//! Carries files between the machines' folders as a sync tool does, and as badly as it is told to.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use fastrand::Rng;

use super::site::{DELAY, Seat, save};

const ACTIVE: [&str; 3] = ["handoffs", "reports", "tasks"];
/// Every story is set on the night between these months.
pub const ARCHIVE: [&str; 2] = ["archive/2026-06", "archive/2026-07"];

struct File {
    bytes: Vec<u8>,
    /// Which machines have all of it. Any of them passes it on.
    holders: Vec<usize>,
}

struct Transfer {
    path: String,
    to: usize,
    due: Duration,
    form: Form,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Form {
    Whole,
    /// Only so many bytes, with the rest to follow.
    Truncated(usize),
    /// Under the name of a conflict copy.
    Copy,
}

pub struct SyncTool {
    folders: Vec<PathBuf>,
    /// By their paths below the top folder.
    files: BTreeMap<String, File>,
    transfers: Vec<Transfer>,
    /// Files pass only between machines on one side.
    pub sides: Vec<usize>,
    /// The chance of each fault, for each file and machine.
    pub faults: f64,
}

impl SyncTool {
    pub fn new(seats: &[Seat]) -> Self {
        Self {
            folders: seats.iter().map(|seat| seat.folder.clone()).collect(),
            files: BTreeMap::new(),
            transfers: Vec::new(),
            sides: vec![0; seats.len()],
            faults: 0.0,
        }
    }

    /// Sets off what this machine has written since it was last asked, and gives those paths.
    pub fn collect(&mut self, from: usize, now: Duration, rng: &mut Rng) -> Vec<String> {
        let mut paths = Vec::new();
        for shelf in ACTIVE.into_iter().chain(ARCHIVE) {
            let listing = fs::read_dir(self.folders[from].join(shelf)).into_iter().flatten();
            let names = listing.map(|entry| entry.unwrap().file_name().into_string().unwrap());
            let paths_there = names.map(|name| format!("{shelf}/{name}"));
            paths.extend(paths_there.filter(|path| !self.files.contains_key(path)));
        }
        paths.retain(|path| !path.contains(".sync-conflict-"));
        paths.sort();
        for path in &paths {
            let bytes = fs::read(self.folders[from].join(path)).unwrap();
            for to in (0..self.folders.len()).filter(|&to| to != from) {
                self.schedule(path, bytes.len(), to, now, rng);
            }
            self.files.insert(path.clone(), File { bytes, holders: vec![from] });
        }
        paths
    }

    fn schedule(&mut self, path: &str, size: usize, to: usize, now: Duration, rng: &mut Rng) {
        let mut add =
            |due, form| self.transfers.push(Transfer { path: path.into(), to, due, form });
        let mut due = now + DELAY * rng.u32(0..=1);
        if rng.f64() < self.faults {
            due += DELAY * rng.u32(1..=12);
        }
        if rng.f64() < self.faults / 2.0 {
            add(due, Form::Truncated(rng.usize(..size)));
            due += DELAY * rng.u32(1..=4);
        }
        add(due, Form::Whole);
        if rng.f64() < self.faults / 2.0 {
            add(due + DELAY * rng.u32(..4), if rng.bool() { Form::Whole } else { Form::Copy });
        }
    }

    /// Writes what is due into this machine's folder, and says how each file came.
    pub fn deliver(&mut self, to: usize, now: Duration) -> Vec<(String, Form)> {
        let (files, sides) = (&self.files, &self.sides);
        let is_due = |transfer: &mut Transfer| {
            transfer.to == to && transfer.due <= now && can_pass(transfer, files, sides)
        };
        let due: Vec<_> = self.transfers.extract_if(.., is_due).collect();
        for Transfer { path, form, .. } in &due {
            let (file, folder) = (self.files.get_mut(path).unwrap(), &self.folders[to]);
            match *form {
                Form::Whole => {
                    save(&folder.join(path), &file.bytes);
                    file.holders.push(to);
                    // A move arrives as one, though the file may yet come back to its old place.
                    if let Some((_, name)) =
                        path.rsplit_once('/').filter(|_| path.starts_with("archive"))
                    {
                        ACTIVE
                            .iter()
                            .for_each(|it| _ = fs::remove_file(folder.join(it).join(name)));
                    }
                }
                Form::Truncated(size) => save(&folder.join(path), &file.bytes[..size]),
                Form::Copy => {
                    let copy = path.replace(".md", ".sync-conflict-20260630-090000-ABCDEFG.md");
                    save(&folder.join(copy), &file.bytes);
                }
            }
        }
        due.into_iter().map(|transfer| (transfer.path, transfer.form)).collect()
    }

    /// Puts a stranger's file into every folder, unless its name is taken.
    pub fn plant(&mut self, path: String, bytes: Vec<u8>) -> bool {
        if self.files.contains_key(&path) {
            return false;
        }
        self.folders.iter().for_each(|folder| save(&folder.join(&path), &bytes));
        self.files.insert(path, File { bytes, holders: (0..self.folders.len()).collect() });
        true
    }

    /// Whether anything is on its way to one of these machines that no partition stops.
    pub fn is_busy(&self, mut agents: impl Iterator<Item = usize>) -> bool {
        let passing = self.transfers.iter().filter(|it| can_pass(it, &self.files, &self.sides));
        agents.any(|agent| passing.clone().any(|transfer| transfer.to == agent))
    }

    /// The files that this machine has whole, by their paths.
    pub fn held_by(&self, agent: usize) -> impl Iterator<Item = (&str, &[u8])> {
        let held = self.files.iter().filter(move |(_, file)| file.holders.contains(&agent));
        held.map(|(path, file)| (path.as_str(), file.bytes.as_slice()))
    }

    /// Whether a machine has the file of this name, or of this name beside a stranger's.
    pub fn has_brought(&self, name: &str, agent: usize) -> bool {
        self.held_by(agent).any(|(path, bytes)| {
            kbmail::protocol::untwinned(path).ends_with(name) && !super::forger::is_forged(bytes)
        })
    }
}

fn can_pass(transfer: &Transfer, files: &BTreeMap<String, File>, sides: &[usize]) -> bool {
    files[&transfer.path].holders.iter().any(|&holder| sides[holder] == sides[transfer.to])
}
