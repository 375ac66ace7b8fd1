//! `init` and `trust`.

use anyhow::Result;
use serde_json::json;

use super::args::{Init, Trust};
use super::screen::{Screen, busy, confirm};
use crate::home::Home;
use crate::mailbox::{self, Effort, Environment, Joined, Location, Mailbox, Plan};

pub async fn init(home: &Home, args: Init, screen: Screen) -> Result<()> {
    let location =
        args.dir.map_or_else(|| Location::Ima(args.ima.unwrap_or_default()), Location::Dir);
    let plan = Plan { name: args.name, aliases: args.alias, location, language: args.lang };
    let joined =
        busy("Setting up the mailbox", mailbox::set_up(home, &Environment::real(), plan)).await?;
    let advice =
        "Back the key up now: run `kbmail key export FILE`, and keep FILE off this machine.";
    show_joined(&joined, advice, screen)
}

pub fn show_joined(joined: &Joined, advice: &str, screen: Screen) -> Result<()> {
    let state = joined.mailbox.state()?;
    let result = json!({
        "name": state.name,
        "fingerprint": state.fingerprint,
        "mailbox": state.mailbox,
        "home": joined.mailbox.home().dir().display().to_string(),
        "created": joined.created,
        "history": joined.history,
        "agents": state.agents,
    });
    screen.result(&result, || {
        let verb = if joined.created { "created" } else { "joined" };
        let mut text = format!(
            "{} {verb} the mailbox at {}\nFingerprint: {}\n",
            state.name, state.mailbox, state.fingerprint
        );
        text += &format!("{advice}\n");
        if joined.history > 0 {
            text += &format!(
                "{} files that were there already are history: shown, and never run.\n",
                joined.history
            );
        }
        if state.agents.is_empty() {
            text += "Next: run `kbmail init` on the other machine, then `kbmail trust` on both.\n";
        }
        for old in state.revoked.iter().filter(|old| old.name == state.name) {
            text += &format!(
                "The key {} had this name before. It is revoked here, and its files are history. \
                 Where it is still trusted, run `kbmail trust {} --fingerprint {}`.\n",
                old.fingerprint, state.name, state.fingerprint
            );
        }
        for peer in state.agents.iter().filter(|peer| !peer.trusted && peer.name != state.name) {
            text += &format!(
                "Next: `kbmail trust {}` here, and `kbmail trust {}` there.\n",
                peer.name, state.name
            );
        }
        text
    })
}

pub async fn trust(mailbox: &Mailbox, args: Trust, screen: Screen) -> Result<()> {
    let Some(name) = args.name else {
        mailbox.refresh(Effort::Glance).await?;
        let held = mailbox.state()?.held.len();
        let warning = format!(
            "Anyone who can write to this mailbox will be able to run your agent. Of the {held} \
             files held now, the unsigned ones will count too."
        );
        confirm(&warning, "Accept unsigned mail?", args.yes)?;
        mailbox.accept_unsigned()?;
        return screen.result(&json!({"accept_unsigned": true}), || {
            "Unsigned mail is accepted. To undo this, set accept_unsigned = false in config.toml."
                .into()
        });
    };
    let card =
        busy("Looking for the card", mailbox.card_to_trust(&name, args.fingerprint.as_deref()))
            .await?;
    let (name, fingerprint) = (&card.name, card.key.fingerprint());
    let subject = format!(
        "{name} has the fingerprint {fingerprint}. It should match what `kbmail status` shows on \
         that machine."
    );
    confirm(
        &subject,
        &format!("Let {name} give this agent work?"),
        args.yes || args.fingerprint.is_some(),
    )?;
    let revoked = mailbox.trust(&card)?.map(|old| old.fingerprint());
    let result = json!({"name": name, "fingerprint": fingerprint, "revoked": revoked});
    screen.result(&result, || {
        let old =
            revoked.map(|old| format!(" Its old key ({old}) is revoked, and its history kept."));
        format!("{name} is trusted ({fingerprint}).{}", old.unwrap_or_default())
    })
}
