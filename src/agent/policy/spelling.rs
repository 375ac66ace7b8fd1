//! From a path as an agent typed it to every place that its tool might take it to mean.

use std::path::{Component, Path, PathBuf};

use crate::agent::edge::resolve;
use crate::home::{Access, expand_tilde};

/// Linux's limit, and more than Windows usually allows.
const MAX_BYTES: usize = 4096;

/// The places are resolved. `None` for a spelling whose meaning cannot be known from here.
pub fn places(typed: &Path, dir: &Path, access: Access) -> Option<Vec<PathBuf>> {
    let full = in_full(typed, dir)?;
    // The system follows a link before `..` leaves it, and Node drops both without looking.
    let mut places = vec![resolve(&full)?, resolve(&without_dots(&full))?];
    if access == Access::Read {
        let is_pattern = |part: &Component| matches!(part, Component::Normal(name) if name.to_string_lossy().contains(['*', '?', '{']));
        let searched: PathBuf = full.components().take_while(|part| !is_pattern(part)).collect();
        places.push(resolve(&searched)?);
    } else if let Some((folder, name)) = full.parent().zip(full.file_name()) {
        // The link itself may be what is replaced or removed.
        places.push(resolve(folder)?.join(name));
    }
    places.dedup();
    Some(places)
}

pub fn in_full(typed: &Path, dir: &Path) -> Option<PathBuf> {
    let path = expand_tilde(dunce::simplified(typed));
    let text = path.to_str().filter(|text| text.len() <= MAX_BYTES)?;
    // Tools trim a path and expand `~user` and variables, each in its own way.
    let is_unclear = text.trim() != text
        || text.contains(char::is_control)
        || text.contains("://")
        || text.contains("${")
        || text.starts_with(['~', '$', '%']);
    let is_odd = cfg!(windows) && {
        // Merely looking at a path on another machine sends it the user's password hash.
        let drive = dir.components().next().map(Component::as_os_str).unwrap_or_default();
        is_odd_on_windows(text, &drive.to_string_lossy())
    };
    (!is_unclear && !is_odd).then(|| dir.join(path))
}

fn without_dots(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for part in path.components() {
        match part {
            Component::ParentDir => _ = plain.pop(),
            _ => plain.push(part),
        }
    }
    plain
}

/// Whether it names a stream, a device, a share other than the workspace's `drive`, a place that
/// depends on a shell or a current drive, or a file that Windows would give another name.
fn is_odd_on_windows(path: &str, drive: &str) -> bool {
    let fold = |text: &str| text.to_lowercase().replace('\\', "/").replacen("//?/unc/", "//", 1);
    let (path, drive) = (fold(path), fold(drive) + "/");
    let rest = match path.as_bytes() {
        [b'a'..=b'z', b':', b'/', ..] => &path[3..],
        _ => path.strip_prefix(&drive).unwrap_or(&path),
    };
    let is_odd = |name: &str| {
        let stem = name.split('.').next().unwrap_or(name).trim_end();
        let is_port = |port| stem.strip_prefix(port).is_some_and(|n| n.parse::<u8>().is_ok());
        name.contains(':')
            || name.ends_with(['.', ' ']) && !matches!(name, "." | "..")
            || ["con", "prn", "aux", "nul", "conin$", "conout$"].contains(&stem)
            || ["com", "lpt"].into_iter().any(is_port)
    };
    rest.starts_with('/') || rest.split('/').any(is_odd)
}

#[cfg(test)]
mod tests {
    use super::is_odd_on_windows;

    #[test]
    fn only_plain_windows_paths_pass() {
        for plain in [r"C:\Work\a.txt", "d:/工作/..", r"src\..\a.rs", r"\\NAS\team\a", "console.rs"]
        {
            assert!(!is_odd_on_windows(plain, r"\\?\UNC\nas\team"), "{plain}");
        }
        let streams = [r"C:\kbmail\key::$DATA", r".git:$I30:$INDEX_ALLOCATION\hooks"];
        let renamed = [r".git.\hooks", r".git \hooks", "NUL.txt", r"a\COM1"];
        let elsewhere = ["C:key", "/c/Users/me", r"\\localhost\c$\x", r"\\?\C:\x.", r"\\.\pipe\x"];
        for odd in [&streams[..], &renamed, &elsewhere].concat() {
            assert!(is_odd_on_windows(odd, "C:"), "{odd}");
        }
    }
}
