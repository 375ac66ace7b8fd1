//! The daily report: gathered, graded, linked and filed. Also the schedules that it and other
//! recurring tasks run on, and the same rule of evidence for research reports.

mod consult;
pub mod evidence;
mod grade;
mod html;
mod item;
mod link;
mod memory;
mod render;
mod repeats;
mod schedule;
mod select;
mod sources;
mod timetable;
mod writer;

use anyhow::{Result, ensure};
use chrono::{DateTime, Utc};
use futures_util::future::join_all;
use serde::Serialize;
use tokio::sync::Semaphore;

pub use html::page;
pub use render::copy_templates;
pub use timetable::Timetable;

use self::evidence::Checker;
use self::memory::Memory;
use self::schedule::local;
use self::select::{LeftOut, Section};
use self::sources::{Document, Health, TaskLine};
use self::writer::{Sentence, Writing};
use crate::agent::Crew;
use crate::home::{DIGEST, DigestConfig};
use crate::mailbox::{Filing, Mailbox, Sent};
use crate::protocol::TaskId;
use crate::store::Language;

/// What a template is given.
#[derive(Serialize)]
pub struct Digest {
    date: String,
    /// When it was due, if that was a while ago.
    late: Option<String>,
    overview: Vec<Sentence>,
    sections: Vec<Section>,
    documents: Vec<Document>,
    tasks: Vec<TaskLine>,
    sources: Vec<Health>,
    left_out: LeftOut,
    writer: Writing,
}

/// A digest that is ready, and has changed nothing yet.
#[derive(Serialize)]
pub struct Edition {
    #[serde(flatten)]
    digest: Digest,
    pub markdown: String,
    #[serde(skip)]
    chat: String,
    #[serde(skip)]
    language: Language,
    #[serde(skip)]
    memory: Memory,
    #[serde(skip)]
    is_blind: bool,
}

/// Where one digest is put together.
struct Desk<'a> {
    mailbox: &'a Mailbox,
    config: &'a DigestConfig,
    crew: &'a Crew,
    checker: Checker,
    cores: Semaphore,
}

/// Reads the sources and writes the digest. `late` is the time that it missed, if it has.
pub async fn compose(
    mailbox: &Mailbox,
    crew: &Crew,
    late: Option<DateTime<Utc>>,
    progress: &(dyn Fn(&str) + Sync),
) -> Result<Edition> {
    let view = mailbox.view();
    let config = &view.config.digest;
    ensure!(
        !config.sources.is_empty(),
        "the digest has no sources; add one with `kbmail digest add URL`"
    );
    let cores = Semaphore::new(std::thread::available_parallelism().map_or(1, usize::from).min(4));
    let desk = Desk { mailbox, config, crew, checker: Checker::new(config), cores };
    let mut memory = Memory::recall(mailbox).await?;

    let mut harvests = join_all(config.sources.iter().map(|source| async {
        let harvest = desk.read(source, memory.sources.get(&sources::id(source))).await;
        progress(&harvest.health.to_string());
        harvest
    }))
    .await;
    let writer = desk.writer();
    progress("Checking links");
    // A writer gets more than there is room for, so that its ranking can change what is in.
    let spare = if writer.is_some() { 2 } else { 1 };
    let (mut sections, left_out) = desk.select(&harvests, &memory.told, spare).await;
    let (mut overview, mut writing) = Default::default();
    if let Some(writer) = writer.filter(|_| !sections.is_empty()) {
        progress("Summarising");
        (overview, writing) = desk.write(writer, &mut sections).await;
    }
    sections.iter_mut().for_each(Section::cut_to_size);

    let now = mailbox.clock().now();
    let shown = sections.iter().flat_map(|section| &section.items);
    let cited = overview.iter().flat_map(|sentence| &sentence.items);
    memory.told.extend(shown.chain(cited).map(|entry| entry.told(now)));
    memory.serial += 1;
    // The bookmarks of another machine's sources stay, for when it takes over again.
    for (source, harvest) in config.sources.iter().zip(&mut harvests) {
        memory.sources.extend(harvest.bookmark.take().map(|it| (sources::id(source), it)));
    }

    let zone = config.time_zone.get();
    let digest = Digest {
        date: local(now, &zone).strftime("%F").to_string(),
        late: late.map(|due| local(due, &zone).strftime("%F %R").to_string()),
        overview,
        sections,
        documents: harvests.iter().flat_map(|it| it.documents.clone()).collect(),
        tasks: harvests.iter().flat_map(|it| it.tasks.clone()).collect(),
        sources: harvests.into_iter().map(|it| it.health).collect(),
        left_out,
        writer: writing,
    };
    let [markdown, chat] = render::render(&digest, config.lang, mailbox.home())?;
    let is_blind = sources::is_blind(&config.sources, &digest.sources);
    Ok(Edition { digest, markdown, chat, language: config.lang, memory, is_blind })
}

impl Edition {
    /// Whether no source outside this machine could be read.
    pub fn is_blind(&self) -> bool {
        self.is_blind
    }

    /// Queues a digest that no schedule asked for. The next one goes on from it all the same.
    pub async fn file_now(&self, mailbox: &Mailbox) -> Result<Sent> {
        let zone = mailbox.view().config.digest.time_zone.get();
        let mut time = mailbox.clock().now();
        loop {
            let id = local(time, &zone)
                .strftime(&format!("%Y%m%d-{DIGEST}-%H%M%S"))
                .to_string()
                .parse()?;
            if !mailbox.has_task_by(&id, std::slice::from_ref(mailbox.me())).await? {
                return self.file(mailbox, id);
            }
            time += chrono::TimeDelta::seconds(1);
        }
    }

    fn file(&self, mailbox: &Mailbox, id: TaskId) -> Result<Sent> {
        mailbox.file_digest(Filing {
            id,
            language: self.language,
            markdown: self.markdown.clone(),
            chat: self.chat.clone(),
            memory: serde_json::to_string(&self.memory)?,
        })
    }
}
