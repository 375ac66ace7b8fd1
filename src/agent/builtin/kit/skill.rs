//! A skill: a folder with a `SKILL.md`, and perhaps `scripts/`, `references/` and `assets/`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::bundle::Bundle;
use crate::agent::Workspace;
use crate::agent::edge::{children, resolve};
use crate::protocol::{Hash, Header, decode, normalise};

const SHIPPED: &[&str] = &[include_str!("../../../../templates/builtin/team/SKILL.md")];
const ADVICE: &str = "its SKILL.md has to start with `---`, `name:`, `description:` and `---`";
/// In the task's own folder.
const COPIES: &str = ".skills";

pub struct Skill {
    pub name: String,
    pub description: String,
    body: String,
    /// None for a shipped one.
    folder: Option<PathBuf>,
}

impl Skill {
    pub fn shipped() -> impl Iterator<Item = Self> {
        SHIPPED.iter().map(|text| Self::parse(text, None).expect("a test loads the shipped skills"))
    }

    pub fn read(folder: &Path) -> Result<Self> {
        let is_main =
            |file: &PathBuf| file.file_name().is_some_and(|it| it.eq_ignore_ascii_case("SKILL.md"));
        let file = children(folder).find(is_main).context("it has no SKILL.md")?;
        Self::parse(&decode(&fs_err::read(file)?), Some(folder))
    }

    fn parse(text: &str, folder: Option<&Path>) -> Result<Self> {
        let text = normalise(text);
        let (header, body) = Header::split(&text).ok().context(ADVICE)?;
        let by_folder = || Some(folder?.file_name()?.display().to_string());
        let given = |key| anyhow::Ok(header.prose(key)?.filter(|value| !value.is_empty()));
        Ok(Self {
            name: given("name")?.or_else(by_folder).context(ADVICE)?,
            description: given("description")?.context(ADVICE)?,
            body: body.trim().to_owned(),
            folder: folder.and_then(resolve),
        })
    }

    /// The shipped skills are about kbmail's own tools.
    pub fn needs_mail(&self) -> bool {
        self.folder.is_none()
    }

    /// Its text. Its files are copied to where the run may read them, which the home is not.
    pub fn open(&self, workspace: &Workspace) -> String {
        let Some(folder) = self.folder.as_ref().filter(|it| children(it).count() > 1) else {
            return self.body.clone();
        };
        let place = Path::new(COPIES).join(Hash::of(&self.name).short());
        match Bundle::read(folder).and_then(|files| files.write_below(workspace.own(), &place)) {
            Ok(()) => {
                format!(
                    "Its files are in {}\n\n{}",
                    workspace.own().join(place).display(),
                    self.body
                )
            }
            Err(error) => format!("Its files cannot be had: {error:#}\n\n{}", self.body),
        }
    }
}
