//! What the owner has to approve: an MCP server, a plugin, or a project's own `.kbmail` folder.
//!
//! An approval is a folder in the home, named by the hash of what was shown. Of a project's
//! approvals only the latest counts, or a run could go back to contents that had fewer hooks.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::bundle::Bundle;
use super::{MANIFEST, Manifest, manifest_in};
use crate::agent::edge::{children, resolve};
use crate::home::{Config, Home, ServerConfig, write_privately};
use crate::protocol::{Hash, Label, decode};

const PROJECT: &str = ".kbmail";

pub struct Extension {
    pub name: String,
    pub(super) source: Source,
    /// Exists once it is approved.
    pub(super) record: PathBuf,
    /// For a project, the file that names its latest approval.
    pointer: Option<PathBuf>,
}

pub(super) enum Source {
    Server(Label, ServerConfig),
    /// With its manifest, which holds its commands. Only the owner can change its other files.
    Plugin(PathBuf, String),
    /// Every file counts, since runs and other people write there.
    Project(PathBuf, Bundle),
}

/// Those of the home, and that of the project in `dir`.
pub fn extensions(home: &Home, config: &Config, dir: &Path) -> Vec<Result<Extension>> {
    let servers = config.builtin.mcp.clone().into_iter();
    let mut found: Vec<_> =
        servers.map(|(name, it)| anyhow::Ok(Source::Server(name, it))).collect();
    let mut plugins: Vec<_> = children(&home.plugins_dir()).filter(|it| it.is_dir()).collect();
    plugins.sort();
    found.extend(plugins.iter().map(|it| Ok(Source::Plugin(it.clone(), manifest_in(it)))));
    let exists = |it: &Path| it.is_dir() && resolve(it) != resolve(home.dir());
    // That it has gone needs approval too, since its hooks would go with it.
    let project = project_in(dir).filter(|it| exists(it) || pointer_for(home, it).exists());
    found.extend(project.map(|folder| {
        let files = if exists(&folder) { Bundle::read(&folder) } else { Ok(Bundle::default()) };
        let files = files.with_context(|| format!("{} cannot be used", folder.display()))?;
        Ok(Source::Project(folder, files))
    }));
    found.into_iter().map(|source| Extension::new(source?, home)).collect()
}

/// The copy of the project in `dir` that was approved last, whatever has become of the project.
pub fn last_approved(home: &Home, dir: &Path) -> Option<PathBuf> {
    follow(&pointer_for(home, &project_in(dir)?))
}

fn project_in(dir: &Path) -> Option<PathBuf> {
    resolve(dir).map(|dir| dir.join(PROJECT))
}

fn pointer_for(home: &Home, project: &Path) -> PathBuf {
    home.approved_dir().join(format!("{}.latest", Hash::of(project.display().to_string())))
}

fn follow(pointer: &Path) -> Option<PathBuf> {
    Some(pointer.with_file_name(std::fs::read_to_string(pointer).ok()?))
}

impl Extension {
    fn new(source: Source, home: &Home) -> Result<Self> {
        let (name, substance) = match &source {
            Source::Server(name, config) => (name.to_string(), toml::to_string(config)?),
            Source::Plugin(folder, manifest) => {
                (folder.file_name().unwrap_or_default().display().to_string(), manifest.clone())
            }
            Source::Project(folder, files) => {
                ("project".to_owned(), format!("{}\n{}", folder.display(), files.fingerprint()))
            }
        };
        let hash = Hash::of(format!("{} {name}\n{substance}", source.kind()));
        let pointer = match &source {
            Source::Project(folder, _) => Some(pointer_for(home, folder)),
            _ => None,
        };
        Ok(Self { name, source, record: home.approved_dir().join(hash.to_string()), pointer })
    }

    pub fn kind(&self) -> &'static str {
        self.source.kind()
    }

    pub fn is_approved(&self) -> bool {
        let is_latest = |pointer: &PathBuf| follow(pointer).as_ref() == Some(&self.record);
        self.record.is_dir() && self.pointer.as_ref().is_none_or(is_latest)
    }

    pub(super) fn advice(&self) -> String {
        let (kind, name) = (self.kind(), &self.name);
        let (what, place) = match &self.source {
            Source::Project(folder, _) => (folder.display().to_string(), " in the folder above it"),
            _ => (format!("the {kind} {name}"), ""),
        };
        format!(
            "{what} is new or has changed, and is left out; run `kbmail plugins approve \
             {name}`{place}"
        )
    }

    /// Every command that it would run, and what else it holds. Fails if it would not load.
    pub fn describe(&self) -> Result<String> {
        let manifest = |place: &Path, text: &str| {
            Manifest::parse(text)
                .with_context(|| format!("{} needs correcting", place.display()))?;
            anyhow::Ok(format!("{}:\n{text}\n", place.display()))
        };
        let mut text = String::new();
        match &self.source {
            Source::Server(_, config) => text = toml::to_string(config)?,
            Source::Plugin(folder, written) => {
                let parts = ["skills", "roles"].map(|name| children(&folder.join(name)));
                text.extend(parts.into_iter().flatten().map(|it| format!("{}\n", it.display())));
                text += &manifest(&folder.join(MANIFEST), written)?;
            }
            Source::Project(folder, files) if files.iter().next().is_none() => {
                text = format!("{} is empty or has gone, so no hooks are left", folder.display());
            }
            Source::Project(folder, files) => {
                for (path, bytes) in files.iter() {
                    let name = path.file_name().unwrap_or_default();
                    text += &match name.eq_ignore_ascii_case(MANIFEST) {
                        true => manifest(&folder.join(path), &decode(bytes))?,
                        false => format!("{}\n", folder.join(path).display()),
                    };
                }
            }
        }
        Ok(text)
    }

    pub fn approve(&self) -> Result<()> {
        if !self.record.is_dir() {
            self.make_record()?;
        }
        let Some(pointer) = &self.pointer else { return Ok(()) };
        write_privately(pointer, self.record.file_name().unwrap_or_default().as_encoded_bytes())
    }

    fn make_record(&self) -> Result<()> {
        let above = self.record.parent().context("the home has no folder")?;
        fs_err::create_dir_all(above)?;
        let copy = tempfile::tempdir_in(above)?;
        if let Source::Project(_, files) = &self.source {
            files.write(copy.path())?;
        }
        Ok(fs_err::rename(copy.path(), &self.record)?)
    }
}

impl Source {
    fn kind(&self) -> &'static str {
        match self {
            Self::Server(..) => "MCP server",
            Self::Plugin(..) => "plugin",
            Self::Project(..) => "project folder",
        }
    }
}
