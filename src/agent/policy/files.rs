//! Reading, writing and deleting.

use std::path::{Path, PathBuf};

use super::{Judgement, Policy, spelling};
use crate::agent::edge::is_within;
use crate::agent::{Action, Effect};
use crate::home::{Access, Rule, SandboxConfig};

/// What is written under these names is run later by git, an editor, a shell or an agent.
#[rustfmt::skip]
const SETTINGS: &[&str] = &[
    ".git", ".githooks", ".husky", ".pre-commit-config.yaml", ".envrc", ".cargo", ".vscode",
    ".idea", ".mcp.json", ".agents", ".claude", ".codebuddy", ".codex", ".cursor", ".gemini",
    ".hermes", ".kbmail", ".workbuddy",
];

impl Policy {
    pub(super) fn judge_files(&self, access: Access, paths: &[PathBuf]) -> Judgement {
        Judgement::strictest(paths.iter().map(|typed| self.judge_path(access, typed)))
    }

    pub(super) fn judge_path(&self, access: Access, typed: &Path) -> Judgement {
        let Some(places) = spelling::places(typed, &self.dir, access) else {
            return Judgement::Deny(
                "kbmail cannot tell where that path leads; write it out plainly and in full".into(),
            );
        };
        Judgement::strictest(places.iter().map(|place| self.judge_place(access, place)))
    }

    fn judge_place(&self, access: Access, place: &Path) -> Judgement {
        if let Some(kind) = self.forbidden(place) {
            return Judgement::Deny(format!("that is part of {kind}, which no run may touch"));
        }
        if let Some(secret) = self.edge.secret_below(place) {
            return Judgement::Deny(format!(
                "that folder holds {}, which no run may touch; name something inside it",
                secret.kind
            ));
        }
        let ruled = self.rules.iter().filter_map(|rule| match rule {
            Rule::Files(allowed, path) if [*allowed, Access::Read].contains(&access) => Some(path),
            _ => None,
        });
        let mut open: Vec<_> = ruled.flat_map(|path| self.rule_folders(path)).collect();
        match (access, self.is_free()) {
            (Access::Read, false) => open.extend([self.dir.clone(), self.edge.own.clone()]),
            (_, false) => {}
            (_, true) => open.extend(self.edge.folders(access).cloned()),
        }
        let mut above = open.iter().filter(|folder| self.edge.reaches(folder, place));
        Judgement::allow_if(
            above.any(|folder| access == Access::Read || !has_settings_between(folder, place)),
        )
    }

    /// What kind of secret a resolved path is part of, if any.
    pub(super) fn forbidden(&self, place: &Path) -> Option<&'static str> {
        let is_process = place.strip_prefix("/proc").is_ok_and(|rest| {
            rest.iter().next().is_none_or(|name| name.to_string_lossy().parse::<u32>().is_ok())
        });
        let secret = self.edge.secret_at(place).map(|secret| secret.kind);
        secret.or(is_process.then_some("another program's memory and environment"))
    }

    /// A relative rule holds in the task's own folder too, so that `write .` covers its `out`.
    fn rule_folders(&self, path: &Path) -> Vec<PathBuf> {
        let locate = |root: &PathBuf| {
            let folder = self.edge.locate(&root.join(path))?;
            (path.is_absolute() || is_within(&folder, root)).then_some(folder)
        };
        [&self.dir, &self.edge.own].into_iter().filter_map(locate).collect()
    }

    /// Whether a sandbox can open all that this action needs. Landlock cannot let a run change the
    /// entries of a folder and still hide one of them.
    pub fn can_open(&self, action: &Action) -> bool {
        let personal = self.edge.personal();
        self.openings(action).write.iter().all(|folder| {
            self.edge.secret_below(&folder.0).is_none()
                && !personal.iter().any(|it| *it != folder.0 && is_within(it, &folder.0))
        })
    }

    /// What a sandbox has to open for this action to succeed once a person has approved it.
    pub fn openings(&self, action: &Action) -> SandboxConfig {
        let (access, paths) = match &action.effect {
            Effect::Read(paths) => (Access::Read, &paths[..]),
            Effect::Write(paths) => (Access::Write, &paths[..]),
            Effect::Delete(paths) => (Access::Delete, &paths[..]),
            _ => (Access::Read, &[][..]),
        };
        let mut openings = SandboxConfig::default();
        let places = paths.iter().filter_map(|typed| spelling::places(typed, &self.dir, access));
        for place in places.flatten().filter(|place| self.forbidden(place).is_none()) {
            if !self.edge.folders(access).any(|folder| self.edge.reaches(folder, &place)) {
                // Tools write a file by making another beside it and renaming that.
                let folder = place.ancestors().skip(1).find(|folder| folder.is_dir());
                openings.open(access, folder.filter(|_| access != Access::Read).unwrap_or(&place));
                openings.open(access, &place);
            }
        }
        openings
    }
}

/// So that `write .` does not cover `.git/hooks`, and `write .git/hooks` does.
fn has_settings_between(folder: &Path, place: &Path) -> bool {
    let mut names = place.iter().skip(folder.iter().count());
    names.any(|name| SETTINGS.iter().any(|settings| name.eq_ignore_ascii_case(settings)))
}
