//! Keeps the manual true.

use std::fs;

use kbmail::home::{Home, WorkerConfig};
use kbmail::store::ima::Settings;

use crate::support::World;

#[test]
fn the_example_config_loads_and_shows_the_defaults() {
    let scratch = tempfile::tempdir().unwrap();
    fs::write(scratch.path().join("config.toml"), include_str!("../../config/config.toml"))
        .unwrap();
    let config = Home::locate(Some(scratch.path())).unwrap().config().unwrap();
    assert_eq!(config.context, kbmail::home::ContextConfig::default());
    assert_eq!((config.worker, config.ima), (WorkerConfig::default(), Settings::default()));
}

#[test]
fn the_usage_page_names_every_command() {
    let help = World::folder().machine("reader").ok(&["--help"]);
    let commands = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    let commands: Vec<_> = commands.map_while(|line| line.split_whitespace().next()).collect();
    assert!(commands.contains(&"send"));
    for command in commands.into_iter().filter(|&command| command != "help") {
        assert!(include_str!("../../docs/usage.md").contains(&format!("`{command}")), "{command}");
    }
}
