//! `doctor`: tries everything that delivery depends on, and says how to fix what fails.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use backon::{ConstantBuilder, Retryable};
use serde::Serialize;

use super::scout::{MAX_LAG, Probe, Scout};
use super::{Effort, Environment, Mailbox};
use crate::board::Arrival;
use crate::home::{Home, random};
use crate::protocol::plain;
use crate::store::ima::{ImaStore, Quota};
use crate::store::{Area, Backend, Entry, PutMode, Shelf, StoreExt};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Ok,
    /// Mail is delivered, but later or less safely than it could be.
    Warning,
    Failed,
}

/// Holds no secret, so it can go into a bug report.
#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub check: &'static str,
    pub verdict: Verdict,
    pub detail: String,
    /// For a probe: how long it took to show the test file.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lag_seconds: Option<f64>,
}

struct Doctor<'a>(&'a mut dyn FnMut(Finding));

/// Reports each finding as it is made, and stops where the rest would only fail too.
pub async fn examine(home: &Home, environment: &Environment, report: &mut dyn FnMut(Finding)) {
    Doctor(report).examine(home, environment).await;
}

impl Doctor<'_> {
    async fn examine(&mut self, home: &Home, environment: &Environment) -> Option<()> {
        if !home.config_path().exists() {
            // A wrong address may be why `init` never got through.
            let settings = crate::store::ima::Settings::default();
            if let Err(error) = environment.ima.endpoint(&settings.prefix) {
                self.say("address", Verdict::Failed, error.to_string());
            }
        }
        let opened = Mailbox::open(home, environment)
            .map(|mailbox| (format!("agent {}", mailbox.me), mailbox));
        let mailbox = self.check("home", opened)?;
        let databases = mailbox.check_databases().map(|was_damaged| match was_damaged {
            true => ("the index was damaged, and has been replaced".into(), ()),
            false => ("the index and the journal are sound".into(), ()),
        });
        self.check("databases", databases)?;
        match mailbox.store.backend() {
            Backend::Folder(_) => self.examine_folder(&mailbox).await?,
            Backend::Ima(store) => self.examine_ima(&mailbox, store).await?,
        }
        if let Ok(Some(warning)) = mailbox.twin_warning() {
            self.say("key", Verdict::Warning, warning);
        }
        let peers = mailbox.peers().unwrap_or_default();
        match peers.iter().find(|peer| {
            !peers.iter().any(|other| other.name == peer.name && other.trusted)
                && peer.name != mailbox.me
        }) {
            Some(peer) => self.say(
                "trust",
                Verdict::Warning,
                format!("mail from {0} is held until you run `kbmail trust {0}`", peer.name),
            ),
            None => {
                self.say("trust", Verdict::Ok, format!("{} trusted, and none waiting", peers.len()))
            }
        }
        Some(())
    }

    async fn examine_folder(&mut self, mailbox: &Mailbox) -> Option<()> {
        self.check(
            "mailbox",
            mailbox
                .sync(Effort::Thorough)
                .await
                .map(|()| ("the folder is there, and is this home's".into(), ())),
        )?;
        self.check(
            "layout",
            mailbox
                .store
                .lay_out()
                .await
                .map(|_| ("every folder is in place".into(), ()))
                .map_err(Into::into),
        )?;
        let (entry, bytes) = self.check("upload", upload(mailbox).await)?;
        self.check("download", download(mailbox, &entry, &bytes).await)?;
        let dir = mailbox.view().config.mailbox.dir.clone()?;
        _ = std::fs::remove_file(dir.join(entry.place?));
        Some(())
    }

    async fn examine_ima(&mut self, mailbox: &Mailbox, store: &ImaStore) -> Option<()> {
        let config = mailbox.view().config.clone();
        let address = store
            .access()
            .endpoint(&config.ima.prefix)
            .map(|endpoint| (without_login(&endpoint), ()));
        self.check("address", address.map_err(Into::into))?;
        let credentials = store.ledger().resume().and_then(|()| store.access().all_credentials());
        self.check(
            "credentials",
            credentials.map(|all| (format!("found in {}", all[0].source), ())).map_err(Into::into),
        )?;
        self.check(
            "base",
            store
                .confirm_base()
                .await
                .map(|()| ("the key works, and opens the base".into(), ()))
                .map_err(Into::into),
        )?;
        let writable = async {
            ensure!(
                store.is_writable().await?,
                "this account may only read the base; ask its owner for the collaborator or admin \
                 role"
            );
            Ok(("this account may add files".into(), ()))
        };
        self.check("write access", writable.await)?;
        let layout = async {
            let created = store.mend_layout().await?;
            Ok((
                if created == 0 {
                    "every folder is in place".into()
                } else {
                    format!("{created} missing folders were created")
                },
                (),
            ))
        };
        self.check("layout", layout.await)?;

        let count_before = store.count().await.ok();
        let (entry, bytes) = self.check("upload", upload(mailbox).await)?;
        let located = self.measure_probes(mailbox, store, &entry, count_before).await;
        let downloaded = async {
            let located = match located {
                Some(located) => located,
                None => {
                    let listed = mailbox
                        .store
                        .list_all(&entry.folder)
                        .await?
                        .into_iter()
                        .find(|listed| plain(&listed.name) == entry.name);
                    listed.context(
                        "the test file does not show in a listing; try again in a few minutes",
                    )?
                }
            };
            // A new file may be unreadable for a moment.
            let pause =
                ConstantBuilder::new().with_delay(store.access().pace * 15).with_max_times(1);
            (|| download(mailbox, &located, &bytes)).retry(pause).await
        };
        self.check("download", downloaded.await)?;
        let quotas = (|| {
            mailbox.index.retry_now()?;
            mailbox.home.worker_bell().ring();
            let left = |quota| {
                store.ledger().usage(quota).map(|usage| format!("{} {}", usage.left, quota.words()))
            };
            Ok((
                format!(
                    "left today: {}, {}, {}",
                    left(Quota::Listings)?,
                    left(Quota::Downloads)?,
                    left(Quota::Calls)?
                ),
                (),
            ))
        })();
        self.check("quotas", quotas)
    }

    /// Asks each probe until it shows the test file. Gives the file, if the search located it.
    async fn measure_probes(
        &mut self,
        mailbox: &Mailbox,
        store: &ImaStore,
        entry: &Entry,
        count_before: Option<i64>,
    ) -> Option<Entry> {
        let uploaded = tokio::time::Instant::now();
        let (mut waiting, mut located, mut results) = (Probe::ALL.to_vec(), None, Vec::new());
        let mut pause = store.access().pace.max(Duration::from_millis(100));
        let deadline = MAX_LAG.min(pause * 50);
        while !waiting.is_empty() {
            let is_last_try = uploaded.elapsed() >= deadline;
            for probe in std::mem::take(&mut waiting) {
                let shown = match probe {
                    Probe::Count => store
                        .count()
                        .await
                        .map(|count| count_before.is_some_and(|before| count > before)),
                    Probe::Names => store
                        .check_names(&entry.folder, std::slice::from_ref(&entry.name))
                        .await
                        .map(|found| !found.is_empty()),
                    Probe::Search => {
                        store.search(entry.name.trim_end_matches(".md")).await.map(|found| {
                            located = found
                                .entries
                                .into_iter()
                                .find(|found| plain(&found.name) == entry.name);
                            located.is_some()
                        })
                    }
                };
                let lag = uploaded.elapsed().as_secs_f64();
                let (verdict, detail) = match shown {
                    Ok(true) => (Verdict::Ok, format!("showed the test file within {lag:.1} s")),
                    Ok(false) if is_last_try => (
                        Verdict::Warning,
                        format!(
                            "did not show the test file in {lag:.0} s; kbmail does without it, so \
                             mail may take longer"
                        ),
                    ),
                    Err(error) if is_last_try => (
                        Verdict::Warning,
                        format!("{error}; kbmail does without it, so mail may take longer"),
                    ),
                    _ => {
                        waiting.push(probe);
                        continue;
                    }
                };
                results.push((probe, verdict == Verdict::Ok));
                (self.0)(Finding {
                    check: probe.words(),
                    verdict,
                    detail,
                    lag_seconds: (verdict == Verdict::Ok).then_some(lag),
                });
            }
            if !waiting.is_empty() {
                tokio::time::sleep(pause.min(deadline.saturating_sub(uploaded.elapsed()))).await;
                pause *= 2;
            }
        }
        if let Ok(mut scout) = Scout::take_turn(mailbox, store).await {
            results.into_iter().for_each(|(probe, passed)| scout.set_tested(probe, passed));
        }
        located
    }

    fn check<T>(&mut self, check: &'static str, outcome: Result<(String, T)>) -> Option<T> {
        match outcome {
            Ok((detail, value)) => {
                self.say(check, Verdict::Ok, detail);
                Some(value)
            }
            Err(error) => {
                self.say(check, Verdict::Failed, format!("{error:#}"));
                None
            }
        }
    }

    fn say(&mut self, check: &'static str, verdict: Verdict, detail: String) {
        (self.0)(Finding { check, verdict, detail, lag_seconds: None });
    }
}

/// The file goes among the cards, where it is neither mail nor in anyone's way.
async fn upload(mailbox: &Mailbox) -> Result<(String, (Entry, Vec<u8>))> {
    let name = format!("doctor{}.md", hex::encode(random::<5>()?));
    let bytes =
        format!("kbmail doctor 测试文件 {name}\r\nYou may delete this file.\n").into_bytes();
    let entry =
        mailbox.store.put(&Shelf::from(Area::Agents), &name, &bytes, PutMode::Durable).await?.entry;
    mailbox.change(|change| change.record(&entry, Arrival::Fresh))?;
    Ok((format!("wrote agents/{name}"), (entry, bytes)))
}

async fn download(mailbox: &Mailbox, entry: &Entry, bytes: &[u8]) -> Result<(String, ())> {
    let found = mailbox.store.get(entry.place.as_deref().unwrap_or_default(), 1 << 16).await?;
    ensure!(
        found == bytes,
        "the test file came back changed, so no signature would verify; use another store"
    );
    Ok(("the test file came back byte for byte".into(), ()))
}

fn without_login(address: &str) -> String {
    url::Url::parse(address)
        .map(|url| format!("{}{}", url.origin().ascii_serialization(), url.path()))
        .unwrap_or_default()
}
