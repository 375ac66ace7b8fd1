//! Hands the board the files of a task id, and stores what it makes of them.

use anyhow::Result;
use rusqlite::{Connection, params};

use super::Change;
use super::places::{PATIENT_TRIES, Role, arrival};
use super::proof::{TEXT_COLUMNS, Text};
use crate::board::{self, Arrival, Body, Due, Entry, File, Standing, Task};
use crate::database::{Records, Statements};
use crate::mailbox::View;
use crate::mailbox::status::explain;
use crate::mailbox::twin::FOREIGN_FILE;
use crate::protocol::{FileName, Message, PublicKey, Status};

pub(super) fn is_drawn_for(db: &Connection, view: &View) -> Result<bool> {
    Ok(db.record::<String>("view")?.as_ref() == Some(&view.digest))
}

/// The tasks of one id, by its key.
pub fn load(db: &Connection, task: &str, view: &View) -> Result<Vec<Task>> {
    Ok(board::resolve(files(db, task, view, |_, _, _| Ok(()))?, &view.viewer))
}

/// `verified` hears of each signature checked here for the first time, with its text's row.
fn files(
    db: &Connection,
    task: &str,
    view: &View,
    mut verified: impl FnMut(i64, &File, PublicKey) -> Result<()>,
) -> Result<Vec<File>> {
    let viewer = &view.viewer;
    let texts = format!("SELECT {TEXT_COLUMNS} FROM texts WHERE task = ?");
    let mut files = db.rows(&texts, [task], |row| {
        let text = Text::of(row)?;
        let (proof, key) = text.proof(view);
        // Only history gets into the index without having parsed.
        let body = Some(Body { message: Message::parse_history(&text.name, text.text), proof });
        let file = File { name: text.name, body, arrival: text.arrival };
        if let Some(key) = key.filter(|_| text.signer.is_none()) {
            verified(text.row, &file, key)?;
        }
        Ok(file)
    })?;
    let names = "SELECT name, arrival, tries FROM places WHERE task = ? AND role = ? AND hash IS \
                 NULL AND (unread OR arrival = ?)";
    let unread =
        db.rows(names, params![task, Role::Message as u8, Arrival::History as u8], |row| {
            let name: FileName = row.get_ref(0)?.as_str()?.parse()?;
            // An unreadable file of our own may be the report that shows the work was done.
            let awaited = row.get::<_, u32>(2)? < PATIENT_TRIES || name.sender == viewer.me;
            Ok(awaited.then_some(File { name, body: None, arrival: arrival(row.get(1)?)? }))
        })?;
    files.extend(unread.into_iter().flatten());
    Ok(files)
}

impl Change<'_> {
    /// Whether the view has to be read again before drawing.
    pub fn outdates(&self, view: &View) -> Result<bool> {
        Ok(self.cards_changed || !is_drawn_for(self.db, view)?)
    }

    /// Says whether anything was drawn.
    pub fn redraw(&mut self, view: &View) -> Result<bool> {
        if !is_drawn_for(self.db, view)? {
            self.touched.extend(self.db.column::<String>("SELECT task FROM tasks", [])?);
            self.db.set_record("view", &view.digest)?;
        }
        self.touched.iter().try_for_each(|task| self.draw(task, view))?;
        Ok(!self.touched.is_empty())
    }

    fn draw(&self, key: &str, view: &View) -> Result<()> {
        let files = files(self.db, key, view, |row, file, signer| {
            self.note_signature(row, file, signer, view)
        })?;
        let tasks = board::resolve(files, &view.viewer);
        let openers: Vec<_> = tasks.iter().map(|task| task.opener.as_str()).collect();
        for opener in self.db.column::<String>("SELECT opener FROM tasks WHERE task = ?", [key])? {
            if !openers.contains(&&*opener) {
                self.db.run("DELETE FROM tasks WHERE task = ? AND opener = ?", [key, &opener])?;
            }
        }
        if view.config.has_listeners() {
            self.db.run("INSERT OR REPLACE INTO changed (task) VALUES (?)", [key])?;
        }
        let mut mail = Vec::new();
        for task in &tasks {
            self.store(key, task, view)?;
            mail.extend(
                task.mail_for(&view.viewer.me)
                    .filter_map(|entry| entry.file.hash())
                    .map(|hash| hash.to_string()),
            );
            task.entries.iter().for_each(|entry| self.announce(entry, task, view));
        }
        for known in self.db.column::<String>("SELECT hash FROM mail WHERE task = ?", [key])? {
            if !mail.contains(&known) {
                self.db.run("DELETE FROM mail WHERE task = ? AND hash = ?", [key, &known])?;
            }
        }
        mail.iter().try_for_each(|hash| {
            self.db
                .run("INSERT OR IGNORE INTO mail (task, hash) VALUES (?, ?)", [key, hash])
                .map(drop)
        })
    }

    fn note_signature(&self, row: i64, file: &File, key: PublicKey, view: &View) -> Result<()> {
        let sender = view.viewer.resolve(&file.name.sender);
        self.db
            .run("UPDATE texts SET signer = ? WHERE rowid = ?", params![key.to_string(), row])?;
        if !file.is_in_force() {
            return Ok(());
        }
        // What this home writes is in the index, with its signer, before it is in the store.
        if sender == view.viewer.me && file.arrival == Arrival::Fresh {
            self.db.set_record(FOREIGN_FILE, &self.now)?;
        }
        // Of a file that was waiting when this index was made, only the sender's clock knows the age.
        let stated = file
            .message()
            .and_then(|message| message.created_at)
            .filter(|_| file.arrival != Arrival::Fresh);
        let heard = stated.map_or(i64::MAX, |time| time.seconds()).min(self.now.timestamp());
        let upsert =
            "INSERT INTO heard VALUES (?1, ?2) ON CONFLICT DO UPDATE SET at = ?2 WHERE at < ?2";
        self.db.run(upsert, params![sender.as_str(), heard]).map(drop)
    }

    fn store(&self, key: &str, task: &Task, view: &View) -> Result<()> {
        let me = &view.viewer.me;
        let dated = || Some(task.id.date()?.and_hms_opt(0, 0, 0)?.and_utc().timestamp());
        let opened =
            task.opening().and_then(|message| message.created_at).map(|time| time.seconds());
        let flagged = |entry: &Entry| {
            matches!(entry.standing, Standing::Held(_) | Standing::Forged | Standing::Stray)
                || entry.is_afterthought()
                || (entry.standing == Standing::Late && entry.status() == Status::Done)
        };
        // What is addressed to us gets an answer even if we cannot do it.
        let due = task
            .due(me)
            .filter(|due| matches!(due, Due::Run | Due::Pong) || view.offer().meets(task.terms()));
        let after: Vec<_> =
            task.dependencies().into_iter().map(|(id, by)| (id.key(), by)).collect();
        self.db.run(
            "INSERT INTO tasks VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13, ?14,
                ?15, ?16, ?17, ?18, NULL, ?19, ?23, ?20, ?21, ?22)
             ON CONFLICT DO UPDATE SET id = ?3, opened = ?4, round = ?5, status = ?6, assignee = ?7,
                title = ?8, listed = ?9, archived = ?10, held = ?11, history = ?12, partial = ?13,
                open = ?14, flagged = ?15, due = ?16, want = ?17, beat = ?19, delay = ?20,
                after = ?21, waits = ?22, patience = ?23,
                since = iif((round, status, assignee, beat) IS (?5, ?6, ?7, ?19), since, ?18),
                note = iif((round, status) = (?5, ?6), note, NULL)",
            params![
                key,
                task.opener.as_str(),
                task.id.to_string(),
                opened.or_else(dated).unwrap_or(0),
                task.round.number(),
                task.status.as_str(),
                task.shown_assignee().map(|name| name.as_str()),
                task.title(),
                task.is_listed(),
                task.archived,
                task.entries.iter().any(Entry::is_held),
                task.is_history(),
                task.is_partial(),
                task.is_open(),
                task.entries.iter().any(flagged),
                due.map(|due| due as u8),
                task.wanted(me).map(|(_, urgency)| urgency as u8),
                self.now.timestamp(),
                task.beat(),
                due.map_or(
                    0,
                    |due| task.delay_of(due, &view.viewer).as_secs().min(u32::MAX.into()) as u32
                ),
                (!after.is_empty()).then(|| serde_json::to_string(&after)).transpose()?,
                !task.awaited().is_empty(),
                u32::try_from(task.patience(&view.viewer).as_millis()).unwrap_or(u32::MAX),
            ],
        )?;
        Ok(())
    }

    fn announce(&self, entry: &Entry, task: &Task, view: &View) {
        if entry.file.hash().is_some_and(|hash| self.arrived.contains(&hash))
            && entry.file.name.sender != view.viewer.me
        {
            match explain(entry, &|| task.id.to_string(), &view.viewer) {
                Some(cause) => tracing::warn!("{}: {cause}", entry.file.name),
                None => tracing::info!("received {}", entry.file.name),
            }
        }
    }
}
