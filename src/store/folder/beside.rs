//! The folders that a sync does not read: `memory/`, and the private areas.

use std::io::ErrorKind;

use super::{FolderStore, read};
use crate::store::{Language, Result, Shelf};

impl FolderStore {
    /// The names in one folder. Unlike a listing, it asks nothing about each file.
    pub async fn names(&self, shelf: Shelf) -> Result<Vec<String>> {
        self.in_mailbox(move |store| {
            let path = store.path(shelf.as_str());
            let names = read::refuse_link(&path, &shelf).and_then(|()| {
                let name = |found: fs_err::DirEntry| found.file_name().to_string_lossy().into();
                fs_err::read_dir(&path)?.map(|found| found.map(name)).collect()
            });
            match names {
                Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
                names => names.map_err(|error| store.unavailable(error)),
            }
        })
        .await
    }

    /// An agent's private area: the one that exists, or else where it belongs. That is beside the
    /// top folder, unless what lies beside it is evidently not shared.
    pub async fn private_shelf(&self, agent: &str) -> Result<Shelf> {
        let agent = agent.to_owned();
        self.in_mailbox(move |store| {
            let top = store.top.file_name().unwrap_or_default().to_string_lossy();
            let language = Language::of_top_folder(&top);
            let is_root =
                language.is_none() || store.top.join(".stfolder").exists() || store.is_mount();
            let spellings = [language.unwrap_or_default()].into_iter().chain(Language::ALL);
            let beside = if is_root { &[""][..] } else { &["../", ""] };
            let shelves: Vec<_> = spellings
                .map(|language| language.private_folder(&agent))
                .flat_map(|name| beside.iter().map(move |up| Shelf::new(format!("{up}{name}"))))
                .collect();
            let found = shelves.iter().find(|shelf| store.path(shelf.as_str()).is_dir());
            Ok(found.unwrap_or(&shelves[0]).clone())
        })
        .await
    }

    #[cfg(unix)]
    fn is_mount(&self) -> bool {
        use std::os::unix::fs::MetadataExt;
        let device = |place| self.path(place).metadata().map(|metadata| metadata.dev()).ok();
        device(".") != device("..")
    }

    /// The root of a share or a drive has no name of its own, so it is never taken for a top folder.
    #[cfg(windows)]
    fn is_mount(&self) -> bool {
        false
    }
}
