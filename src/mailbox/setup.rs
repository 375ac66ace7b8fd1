//! `init`: creating a mailbox or joining one, and setting a home up for it.

use std::cmp::Reverse;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use toml_edit::{DocumentMut, table, value};

use super::journal::Journal;
use super::moving::ensure_outside;
use super::reading::markers;
use super::{Effort, Environment, Mailbox, ima_account};
use crate::board::Arrival;
use crate::home::{Config, Home, Revocation, random};
use crate::protocol::{
    AgentName, Card, Kind, Marker, RAW_SIZE_LIMIT, SecretKey, decode, normalise, plain, untwinned,
};
use crate::store::folder::FolderStore;
use crate::store::ima::{self, ImaStore};
use crate::store::{self, Area, Backend, Entry, Language, Layout, PutMode, Store, StoreExt};

pub enum Location {
    Dir(PathBuf),
    /// A knowledge base's id or name.
    Ima(String),
}

pub struct Plan {
    pub name: AgentName,
    pub aliases: Vec<AgentName>,
    pub location: Location,
    pub language: Language,
}

pub struct Joined {
    pub mailbox: Mailbox,
    /// Whether the marker is ours.
    pub created: bool,
    /// How many files are history.
    pub history: usize,
}

/// Safe to repeat, and to run again after it was cut short.
pub async fn set_up(home: &Home, environment: &Environment, plan: Plan) -> Result<Joined> {
    join(home, environment, plan).await.map_err(|error| match error.downcast_ref() {
        Some(store::Error::Quota { what, until }) => anyhow!(
            "IMA's daily quota of {what} ran out; run `kbmail init` again after {}. To adopt a \
             folder of more than 4,000 files, first move the older ones out of it",
            until.format("%F %R")
        ),
        _ => error,
    })
}

async fn join(home: &Home, environment: &Environment, plan: Plan) -> Result<Joined> {
    let existing = home.config_path().exists().then(|| home.config()).transpose()?;
    if let Some(config) = existing.as_ref().filter(|config| config.name != plan.name) {
        bail!(
            "{} is the home of {}; give {} a home of its own with --home",
            home.dir().display(),
            config.name,
            plan.name
        );
    }
    if let Location::Dir(dir) = &plan.location {
        ensure_outside(home.dir(), dir)?;
    }
    let journal = if home.create()? {
        Journal::open_for_new_key(home)?
    } else {
        Journal::open(home, environment.clock)?
    };
    let key = home.key()?;
    let (store, location): (Box<dyn Store>, _) = match &plan.location {
        Location::Dir(dir) => {
            let top = FolderStore::top_folder_in(&resolved(dir)?, plan.language);
            let path = top
                .to_str()
                .context("the folder's path is not valid Unicode; rename it")?
                .to_owned();
            (Box::new(FolderStore::new(&top, None)), ("dir", path))
        }
        Location::Ima(base) => {
            // Adopting a folder means listing all of it, so a first `init` may use both machines' shares.
            let first = ima::Settings {
                listings: 2 * ima::Settings::default().listings,
                ..Default::default()
            };
            let settings = existing.as_ref().map_or(first, |config| config.ima.clone());
            let store =
                ImaStore::find(ima_account(environment, &journal, settings), base, plan.language)
                    .await?;
            let name = store.base_name().to_owned();
            (Box::new(store), ("ima", name))
        }
    };
    if let Some(config) = &existing {
        ensure_same_mailbox(&*store, config, home).await?;
    }

    let layout = store.lay_out().await?;
    let (top, agents) = match layout {
        Layout::Created => Default::default(),
        Layout::Found => (store.list_area(Area::Top).await?, store.list_area(Area::Agents).await?),
    };
    let found = markers(&*store, &top)
        .await?
        .into_iter()
        .next()
        .transpose()
        .with_context(|| format!("{} cannot be used", Marker::NAME))?;
    let created = found.is_none();
    let marker = match found {
        Some(marker) => marker,
        None => create(&*store, layout, &agents).await?,
    };
    let mut cards = read_cards(&*store, &marker, &agents).await?;
    let card = own_card(&plan, &key, &cards, existing.as_ref(), &journal);
    // Nothing shows that those were this agent's, but a revoked key can only keep work from running.
    let is_newcomer = existing.is_none() || cards.iter().all(|(_, own, _)| own.key != card.key);
    let earlier = cards.iter().map(|(_, other, _)| other).filter(|other| {
        let is_revoked = |config: &Config| config.revoked.contains_key(&other.key.fingerprint());
        is_newcomer
            && (other.name == card.name && other.key != card.key)
            && !existing.as_ref().is_some_and(is_revoked)
    });
    let earlier: Vec<_> = earlier.map(|old| Revocation::new(old.name.clone(), old.key)).collect();
    if !earlier.is_empty() {
        journal.mark_lost(environment.clock.now())?;
    }
    let published = match cards.iter().any(|(_, known, _)| *known == card) {
        true => None,
        false => {
            let text = card.seal(&key, &marker.id);
            let stored = store
                .put(&Area::Agents.into(), &card.file_name(), text.as_bytes(), PutMode::Durable)
                .await?;
            cards.push((stored.entry.clone(), card.clone(), text.clone()));
            Some((stored.entry, text))
        }
    };

    home.edit_config(|config| {
        write_config(config, &card, &marker, location);
        earlier.iter().for_each(|revocation| revocation.write(config));
    })?;
    let mailbox = Mailbox::open(home, environment)?;
    published.iter().try_for_each(|(_, text)| mailbox.hold_card(text))?;
    for revocation in earlier {
        mailbox.revoke(&mailbox.pin_known(revocation)?)?;
    }
    mailbox.change(|change| {
        change.adopt_history(&marker)?;
        cards.into_iter().try_for_each(|(entry, card, text)| {
            change.record(&entry, Arrival::Backlog)?;
            change.absorb(&entry, super::index::Reading::Card { card, text })
        })
    })?;
    match (store.backend(), published) {
        (Backend::Folder(_), _) => mailbox.sync(Effort::Thorough).await?,
        (Backend::Ima(_), Some((entry, _))) => mailbox.index.set_record(
            super::scout::OwnUpload::KEY,
            &super::scout::OwnUpload::of(&entry, environment.clock.now()),
        )?,
        (Backend::Ima(_), None) => mailbox.renew_card().await?,
    }
    Ok(Joined { mailbox, created, history: marker.history.len() })
}

/// The absolute path, with links resolved as far as it exists.
pub(super) fn resolved(path: &Path) -> Result<PathBuf> {
    let path = std::path::absolute(path).context("the folder's path is empty; give one")?;
    let real = path
        .ancestors()
        .find_map(|part| Some(dunce::canonicalize(part).ok()?.join(path.strip_prefix(part).ok()?)));
    Ok(real.unwrap_or(path).components().collect())
}

/// Before anything is written, since the place may be an unmounted share.
async fn ensure_same_mailbox(store: &dyn Store, config: &Config, home: &Home) -> Result<()> {
    let id = match store.backend() {
        Backend::Ima(store) => Some(store.base_id().to_owned()),
        Backend::Folder(_) => markers(store, &store.list_area(Area::Top).await?)
            .await?
            .into_iter()
            .flatten()
            .next()
            .map(|marker| marker.id),
    };
    ensure!(
        id.as_ref() == Some(&config.mailbox.id),
        "{} belongs to a mailbox that is not in that place; check that the folder is mounted, or \
         use another --home for a new mailbox",
        home.dir().display()
    );
    Ok(())
}

/// Lays the skeleton down, and last the marker, which makes the folder a mailbox.
async fn create(store: &dyn Store, layout: Layout, agents: &[Entry]) -> Result<Marker> {
    let has_cards = agents.iter().any(|entry| Card::is_file_name(&entry.name));
    let id = match store.backend() {
        Backend::Ima(store) => store.base_id().to_owned(),
        Backend::Folder(_) if has_cards => bail!(
            "agents use this folder, but its {} is missing; wait until it has synced, or restore \
             it",
            Marker::NAME
        ),
        Backend::Folder(_) => format!("m{}", hex::encode(random::<12>()?)),
    };
    let mut history = Vec::new();
    if layout == Layout::Found && !has_cards {
        for area in [Area::Top, Area::Handoffs, Area::Reports, Area::Tasks, Area::Archive] {
            let entries = store.list_area(area).await?.into_iter();
            history.extend(
                entries
                    .filter(|entry| Kind::of(&entry.name) != Kind::Unrelated)
                    .map(|entry| plain(&entry.name)),
            );
        }
        history.retain(|name| name != Marker::NAME && !name.contains(char::is_control));
        history.sort();
        history.dedup();
    }
    // A folder that people set up themselves is adopted as it is.
    for (shelf, name, bytes) in store::skeleton().into_iter().filter(|_| history.is_empty()) {
        if layout == Layout::Created || !exists(store, &shelf.path_of(&name)).await {
            store.put(&shelf, &name, bytes, PutMode::Visible).await?;
        }
    }
    let marker = Marker { id, history };
    let stored = store
        .put(&Area::Top.into(), Marker::NAME, marker.to_text().as_bytes(), PutMode::Durable)
        .await?;
    if stored.entry.name == Marker::NAME {
        return Ok(marker);
    }
    // Another `init` got there first, and its marker stands.
    Ok(markers(store, &store.list_area(Area::Top).await?)
        .await?
        .into_iter()
        .next()
        .context("the marker vanished; run `kbmail init` again")??)
}

/// On IMA, finding out would cost a listing, so an existing folder gets no skeleton.
async fn exists(store: &dyn Store, path: &str) -> bool {
    matches!(store.backend(), Backend::Ima(_))
        || !matches!(store.get(path, 0).await, Err(store::Error::File(_)))
}

async fn read_cards(
    store: &dyn Store,
    marker: &Marker,
    entries: &[Entry],
) -> Result<Vec<(Entry, Card, String)>> {
    let seq = |entry: &Entry| Card::seq_in(&untwinned(&entry.name));
    let mut entries: Vec<_> = entries.iter().filter(|entry| seq(entry).is_some()).collect();
    entries.sort_by_key(|entry| Reverse(seq(entry)));
    let mut cards: Vec<(_, Card, _)> = Vec::new();
    for entry in entries {
        if cards.iter().any(|(_, card, _)| card.covers(&entry.name)) {
            continue;
        }
        // The first sync tries again, and reports what is wrong.
        let Ok(bytes) = store.get(entry.place.as_deref().unwrap_or_default(), RAW_SIZE_LIMIT).await
        else {
            continue;
        };
        let text = normalise(&decode(&bytes));
        cards.extend(Card::verify(&marker.id, &text).map(|card| (entry.clone(), card, text)));
    }
    Ok(cards)
}

fn own_card(
    plan: &Plan,
    key: &SecretKey,
    cards: &[(Entry, Card, String)],
    config: Option<&Config>,
    journal: &Journal,
) -> Card {
    let cards = || cards.iter().map(|(_, card, _)| card);
    if let Some(last) = cards()
        .filter(|card| card.key == key.public() && card.name == plan.name)
        .max_by_key(|card| card.seq)
    {
        return match plan.aliases.is_empty() || plan.aliases == last.aliases {
            true => last.clone(),
            false => Card { aliases: plan.aliases.clone(), seq: last.seq + 1, ..last.clone() },
        };
    }
    // Starting from the name's own letters keeps two `init`s that cannot see each other apart.
    let own = plan
        .name
        .as_str()
        .chars()
        .filter(char::is_ascii_alphabetic)
        .map(|c| c.to_ascii_uppercase());
    let spread = crate::protocol::Hash::of(plan.name.as_str())
        .short()
        .bytes()
        .map(usize::from)
        .sum::<usize>();
    let singles = own.chain(('A'..='Z').cycle().skip(spread).take(26)).map(String::from);
    let pairs =
        ('A'..='Z').flat_map(|first| ('A'..='Z').map(move |second| format!("{first}{second}")));
    let free = singles.chain(pairs).find(|letter| cards().all(|card| card.letter != *letter));
    let earlier = cards().find(|card| card.name == plan.name);
    let kept = config.map(|config| &config.letter).or(earlier.map(|card| &card.letter));
    let letter = kept.cloned().or(free).unwrap_or_else(|| "Z".to_owned());
    Card {
        name: plan.name.clone(),
        aliases: plan.aliases.clone(),
        letter,
        nonce: None,
        key: key.public(),
        seq: 1,
        offer: super::offer::offer(config, &journal.origin.id),
    }
}

fn write_config(
    config: &mut DocumentMut,
    card: &Card,
    marker: &Marker,
    (kind, location): (&str, String),
) {
    config["name"] = value(card.name.as_str());
    config["letter"] = value(&card.letter);
    let mailbox = config.entry("mailbox").or_insert_with(table);
    mailbox["id"] = value(&marker.id);
    if kind == "dir" && is_synced(Path::new(&location)) && mailbox.get("delay").is_none() {
        mailbox["delay"] = value("20s");
    }
    mailbox[kind] = value(location);
    mailbox["history"] = marker.history_hash().map_or(toml_edit::Item::None, value);
}

/// Whether a well-known sync tool carries this folder, which is far slower than a disk or a share.
fn is_synced(dir: &Path) -> bool {
    dir.ancestors().any(|folder| {
        let name = folder.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        folder.join(".stfolder").exists()
            || ["onedrive", "dropbox", "nutstore", "坚果云"].iter().any(|tool| name.contains(tool))
    })
}
