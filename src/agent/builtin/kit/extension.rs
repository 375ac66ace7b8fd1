//! What the owner has to approve: an MCP server, a plugin, or a project's own `.kbmail` folder.
//!
//! An approval is a folder in the home, named by the hash of what was shown.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::bundle::Bundle;
use super::{MANIFEST, Manifest, manifest_in};
use crate::agent::edge::{children, resolve};
use crate::home::{Config, Home, ServerConfig};
use crate::protocol::{Hash, Label, decode};

const PROJECT: &str = ".kbmail";

pub struct Extension {
    pub name: String,
    pub(super) source: Source,
    /// Exists once it is approved.
    pub(super) record: PathBuf,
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
    let project = resolve(dir).map(|dir| dir.join(PROJECT));
    let project = project.filter(|it| it.is_dir() && resolve(it) != resolve(home.dir()));
    found.extend(project.map(|folder| {
        let files = Bundle::read(&folder);
        let files = files.with_context(|| format!("{} cannot be used", folder.display()))?;
        Ok(Source::Project(folder, files))
    }));
    found.into_iter().map(|source| Extension::new(source?, home)).collect()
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
        Ok(Self { name, source, record: home.approved_dir().join(hash.to_string()) })
    }

    pub fn kind(&self) -> &'static str {
        self.source.kind()
    }

    pub fn is_approved(&self) -> bool {
        self.record.is_dir()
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
        if self.is_approved() {
            return Ok(());
        }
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
