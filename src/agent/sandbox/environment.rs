//! A confined run's variables: none of the owner's secrets, and caches that it can write.

use std::ffi::OsString;
use std::path::Path;
use std::process::Command;

use crate::home::Config;

/// Any part of a name.
const SECRET_PARTS: &[&str] =
    &["SECRET", "TOKEN", "PASSW", "PASSPHRASE", "CREDENTIAL", "COOKIE", "WEBHOOK", "PRIVATE"];
/// The end of a word in a name.
const SECRET_ENDINGS: &[&str] = &["KEY", "KEYS", "AUTH", "_PASS", "_PWD", "_PAT", "_DSN", "_JWT"];
/// They lead to IMA or to the owner's desktop.
const PREFIXES: &[&str] =
    &["IMA_", "DBUS_", "DISPLAY", "WAYLAND_", "XAUTHORITY", "XDG_RUNTIME_DIR"];

/// A run that could write the owner's caches could change what the owner builds.
const CACHES: &[(&str, &str)] = &[
    ("XDG_CACHE_HOME", "cache"),
    ("npm_config_cache", "npm"),
    ("GOMODCACHE", "go"),
    ("CARGO_HOME", "cargo"),
];

/// What the runner has set on `command` stays, and so does what the owner lists in `[sandbox]`.
pub fn prepare(command: &mut Command, scratch: &Path, config: &Config) {
    let mut settled: Vec<OsString> = config.sandbox.env.iter().map(Into::into).collect();
    settled.extend(command.get_envs().map(|(name, _)| name.to_owned()));
    for (name, value) in std::env::vars_os().filter(|(name, _)| !settled.contains(name)) {
        let is_our_key = config.model.as_ref().is_some_and(|model| name == *model.key_env);
        if is_our_key || is_secret(&name.to_string_lossy(), &value.to_string_lossy()) {
            command.env_remove(name);
        }
    }
    command.envs(["TMPDIR", "TMP", "TEMP"].map(|name| (name, scratch)));
    for (name, folder) in CACHES.iter().filter(|(name, _)| !settled.contains(&name.into())) {
        command.env(name, scratch.join(folder));
    }
    // Go would make its cache read-only, and the scratch folder could not be removed.
    if !settled.contains(&"GOFLAGS".into()) {
        command.env("GOFLAGS", std::env::var("GOFLAGS").unwrap_or_default() + " -modcacherw");
    }
    // sccache hands its work to a server outside the sandbox.
    if !settled.contains(&"RUSTC_WRAPPER".into()) {
        command.env("RUSTC_WRAPPER", "");
    }
    // cargo keeps its settings, such as a mirror's address, in the same folder as its cache.
    let cargo = std::env::var_os("CARGO_HOME").map(Into::into);
    if let Some(cargo) = cargo.or_else(|| Some(std::env::home_dir()?.join(".cargo")))
        && let Ok(settings) = std::fs::read(cargo.join("config.toml"))
        && std::fs::create_dir(scratch.join("cargo")).is_ok()
    {
        _ = std::fs::write(scratch.join("cargo/config.toml"), settings);
    }
}

fn is_secret(name: &str, value: &str) -> bool {
    let name = format!("{}_", name.to_uppercase());
    // Without its proxy's password, an agent could not reach its model.
    let has_password = !name.ends_with("_PROXY_")
        && url::Url::parse(value).is_ok_and(|url| url.password().is_some());
    has_password
        || SECRET_PARTS.iter().any(|part| name.contains(part))
        || SECRET_ENDINGS.iter().any(|ending| name.contains(&format!("{ending}_")))
            // git fails if one of its numbered settings is missing.
            && !name.starts_with("GIT_CONFIG_KEY_")
        || PREFIXES.iter().any(|prefix| name.starts_with(prefix))
}

#[cfg(test)]
mod tests {
    use super::is_secret;

    #[test]
    fn secrets_are_told_from_settings() {
        for name in ["OPENAI_API_KEY", "GH_TOKEN", "PGPASSWORD", "SSH_AUTH_SOCK", "IMA_CLIENT_ID"] {
            assert!(is_secret(name, "decoy"), "{name}");
        }
        for name in ["PATH", "PWD", "OLDPWD", "GIT_AUTHOR_NAME", "HERMES_HOME", "KEYMAP"] {
            assert!(!is_secret(name, "plain"), "{name}");
        }
        assert!(is_secret("DATABASE_URL", "postgres://me:decoy@db.example/app"));
        assert!(!is_secret("https_proxy", "http://me:decoy@proxy.example:3128"));
    }
}
