//! A home's key and config as one block of text, to keep somewhere else.

use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD_NO_PAD as BASE64, Engine};

use super::{Config, Home, write_privately};
use crate::protocol::{Hash, SecretKey, decode};

const BEGIN: &str = "BEGIN KBMAIL KEY";
const END: &str = "END KBMAIL KEY";
const LINE: usize = 64;

pub struct Backup {
    pub key: SecretKey,
    pub config: Config,
    /// With the owner's comments.
    config_text: String,
}

impl Backup {
    pub fn of(home: &Home) -> Result<Self> {
        let config = home.config()?;
        Ok(Self { key: home.key()?, config, config_text: home.config_text()?.unwrap_or_default() })
    }

    /// Only the letters of Base64 count, so the block survives mail, chats and editors, which wrap,
    /// quote and indent it. A checksum shows whether it did.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let text = letters(&decode(bytes));
        let block = match text.split(&letters(BEGIN)).collect::<Vec<_>>()[..] {
            [_, block] => block,
            [_] => bail!("it has no line `{BEGIN}`; give the file that `kbmail key export` wrote"),
            _ => bail!("it holds more than one key; keep the one to import"),
        };
        let (block, _) = block
            .split_once(&letters(END))
            .with_context(|| format!("it is cut short; copy it again, down to `{END}`"))?;
        let unpacked = || {
            let packed = String::from_utf8(BASE64.decode(block).ok()?).ok()?;
            let (checksum, content) = packed.split_once('\n')?;
            let (key, config) = content.split_once('\n')?;
            let key = SecretKey::from_file_text(key)?;
            (checksum == Hash::of(content).short()).then(|| (key, config.to_owned()))
        };
        let (key, config_text) = unpacked()
            .context("some of its letters are missing or changed; copy it again, unedited")?;
        let config = toml::from_str(&config_text)
            .context("this kbmail cannot read the config in it; upgrade kbmail")?;
        Ok(Self { key, config, config_text })
    }

    /// Replaces only an earlier backup of the same key.
    pub fn save(&self, path: &Path) -> Result<()> {
        match fs_err::read(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            found => ensure!(
                Self::parse(&found?).is_ok_and(|earlier| earlier.key.public() == self.key.public()),
                "{} exists, and is not a backup of this key; choose another name",
                path.display()
            ),
        }
        write_privately(path, self.to_text().as_bytes())
    }

    /// Gives the home whichever of the key and the config it lacks.
    pub fn restore(&self, home: &Home) -> Result<()> {
        let has_config = home.config_path().exists();
        let is_anothers = match home.key_path().exists() {
            true => home.key()?.public() != self.key.public(),
            false => has_config && home.config()?.name != self.config.name,
        };
        ensure!(
            !is_anothers,
            "{} belongs to another key or agent, and nothing was changed; choose a new folder with \
             --home, or move that one away first",
            home.dir().display()
        );
        home.create_with(|| Ok(self.key.to_file_text()))?;
        if !has_config {
            write_privately(&home.config_path(), self.config_text.as_bytes())?;
        }
        Ok(())
    }

    fn to_text(&self) -> String {
        let content = self.key.to_file_text() + &self.config_text;
        let block = BASE64.encode(format!("{}\n{content}", Hash::of(&content).short()));
        let lines: Vec<_> = block.as_bytes().chunks(LINE).map(String::from_utf8_lossy).collect();
        format!(
            "The secret key and config of the agent {} (fingerprint {}).\nWhoever has this file can \
             act as that agent. On a new machine: kbmail key import FILE\n\n\
             -----{BEGIN}-----\n{}\n-----{END}-----\n",
            self.config.name,
            self.key.public().fingerprint(),
            lines.join("\n")
        )
    }
}

fn letters(text: &str) -> String {
    text.chars().filter(|&c| c.is_ascii_alphanumeric() || matches!(c, '+' | '/')).collect()
}
