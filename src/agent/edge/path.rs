//! Where a path really leads.

use std::path::{Component, Path, PathBuf};

/// Linux gives up after as many.
const MAX_LINKS: u32 = 40;

/// Follows every link in an absolute path, whether or not its end exists. `None` for a loop, and
/// for a link under `/proc`, which leads elsewhere for each process that follows it.
pub fn resolve(path: &Path) -> Option<PathBuf> {
    follow(PathBuf::new(), path, &mut 0)
}

fn follow(mut reached: PathBuf, path: &Path, links: &mut u32) -> Option<PathBuf> {
    for component in path.components() {
        match component {
            Component::CurDir => {}
            Component::ParentDir => _ = reached.pop(),
            Component::Prefix(_) => reached.push(component),
            Component::RootDir => reached = spelt_out(reached.join(component)),
            Component::Normal(name) => {
                let next = reached.join(name);
                reached = match next.read_link() {
                    Ok(_) if *links == MAX_LINKS || next.starts_with("/proc") => return None,
                    Ok(target) => {
                        *links += 1;
                        follow(reached, &target, links)?
                    }
                    Err(_) => spelt_out(next),
                };
            }
        }
    }
    Some(reached)
}

/// Windows has second names that are no links: short ones such as `PROGRA~1`, and mapped drives.
fn spelt_out(path: PathBuf) -> PathBuf {
    if cfg!(windows) { dunce::canonicalize(&path).unwrap_or(path) } else { path }
}

/// Whether one resolved path is another or lies below it.
pub fn is_within(path: &Path, folder: &Path) -> bool {
    if cfg!(any(windows, target_os = "macos")) {
        // A long path keeps the prefix that a short one loses.
        let fold = |path: &Path| {
            let text = path.to_string_lossy().to_lowercase();
            text.replacen(r"\\?\unc\", r"\\", 1).replacen(r"\\?\", "", 1)
        };
        return Path::new(&fold(path)).starts_with(fold(folder));
    }
    path.starts_with(folder)
}

/// What a folder holds, or nothing if it cannot be listed.
pub fn children(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path())
}
