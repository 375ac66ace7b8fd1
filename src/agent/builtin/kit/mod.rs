//! What a run has besides its own tools: skills, roles, hooks and MCP servers.
//!
//! They come from kbmail itself, the home, the home's plugins and the project, and a later one
//! takes the place of an earlier one with its name.

mod bundle;
mod extension;
mod skill;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

pub use extension::{Extension, extensions};
pub use skill::Skill;

use self::extension::{Source, last_approved};
use super::mcp::{Origin, Server};
use crate::agent::edge::children;
use crate::agent::{Job, own_program, quote};
use crate::home::{Config, EventKind, HookConfig, ServerConfig};
use crate::protocol::{Label, decode};

const MANIFEST: &str = "plugin.toml";

pub struct Kit {
    /// With the plugins' roles and hooks.
    pub config: Config,
    pub skills: BTreeMap<String, Skill>,
    pub servers: BTreeMap<Label, Server>,
    /// `kbmail mcp`, which reaches the mailbox, the board and memory as it does for any agent.
    pub mail: Server,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Manifest {
    hooks: Vec<HookConfig>,
    mcp: BTreeMap<Label, ServerConfig>,
}

impl Kit {
    /// What is unapproved or broken is left out, and the owner is told.
    pub fn of(job: &Job) -> Self {
        let program = own_program().unwrap_or("kbmail".as_ref());
        let mail = ServerConfig { command: Some(quote(program) + " mcp"), ..Default::default() };
        let mut kit = Self {
            config: job.config.clone(),
            skills: Skill::shipped().map(|skill| (skill.name.clone(), skill)).collect(),
            servers: BTreeMap::new(),
            mail: Server::new(mail, Origin::Kbmail),
        };
        kit.add_skills(job.home.dir());
        let mut lapsed = last_approved(&job.home, job.workspace.dir());
        for extension in extensions(&job.home, &job.config, job.workspace.dir()) {
            lapsed.take_if(|copy| extension.as_ref().is_ok_and(|it| it.record == *copy));
            if let Err(error) = extension.and_then(|extension| kit.add(extension)) {
                tracing::warn!("{error:#}");
            }
        }
        // A run can change the project, and must not be rid of its hooks that way.
        for folder in lapsed.into_iter().flat_map(plugins_in) {
            match Manifest::of(&folder, &manifest_in(&folder)) {
                Ok(manifest) => kit.config.hooks.extend(manifest.hooks),
                Err(error) => tracing::warn!("{error:#}"),
            }
        }
        kit
    }

    /// With the tool's own name, from a full one such as `mcp__github__get_issue`.
    pub fn server_of<'n>(&self, name: &'n str) -> Option<(&Server, &'n str)> {
        self.servers.iter().find_map(|(label, server)| {
            Some((server, name.strip_prefix(&format!("mcp__{label}__"))?))
        })
    }

    fn add(&mut self, extension: Extension) -> Result<()> {
        ensure!(extension.is_approved(), "{}", extension.advice());
        match extension.source {
            Source::Server(name, config) => {
                _ = self.servers.insert(name, Server::new(config, Origin::Config))
            }
            Source::Plugin(folder, manifest) => self.add_plugin(&folder, &manifest)?,
            // The copy that was approved, since a run can change the project's own.
            Source::Project(..) => {
                for folder in plugins_in(extension.record) {
                    self.add_plugin(&folder, &manifest_in(&folder))?;
                }
            }
        }
        Ok(())
    }

    fn add_plugin(&mut self, folder: &Path, manifest: &str) -> Result<()> {
        let Manifest { hooks, mcp } = Manifest::of(folder, manifest)?;
        self.config.hooks.extend(hooks);
        for (name, server) in mcp {
            self.servers.insert(name, Server::new(server, Origin::Plugin(folder.to_owned())));
        }
        self.add_skills(folder);
        self.config.load_roles(&folder.join("roles"))
    }

    fn add_skills(&mut self, above: &Path) {
        for folder in children(&above.join("skills")).filter(|folder| folder.is_dir()) {
            match Skill::read(&folder) {
                Ok(skill) => _ = self.skills.insert(skill.name.clone(), skill),
                Err(error) => tracing::warn!("{} is no skill: {error:#}", folder.display()),
            }
        }
    }
}

impl Manifest {
    /// With the plugin's folder filled in.
    fn of(folder: &Path, text: &str) -> Result<Self> {
        let mut manifest = Self::parse(text)
            .with_context(|| format!("{} needs correcting", folder.join(MANIFEST).display()))?;
        let hooks = manifest.hooks.iter_mut().map(|hook| &mut hook.command);
        let servers = manifest.mcp.values_mut().filter_map(|server| server.command.as_mut());
        for command in hooks.chain(servers) {
            *command = command.replace("{plugin}", &quote(folder));
        }
        Ok(manifest)
    }

    fn parse(text: &str) -> Result<Self> {
        let manifest: Self = toml::from_str(text)?;
        for hook in &manifest.hooks {
            ensure!(hook.on == [EventKind::PreTool], "a plugin's hooks take `on = [\"pre-tool\"]`");
            hook.check()?;
        }
        Ok(manifest)
    }
}

/// A project is a plugin, and may hold others.
fn plugins_in(project: PathBuf) -> impl Iterator<Item = PathBuf> {
    children(&project.join("plugins")).chain([project])
}

/// A plugin with only skills and roles needs none.
fn manifest_in(folder: &Path) -> String {
    decode(&std::fs::read(folder.join(MANIFEST)).unwrap_or_default())
}
