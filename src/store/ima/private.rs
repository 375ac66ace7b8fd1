//! The private areas, which lie in the base's root beside the top folder.

use serde_json::json;

use super::ImaStore;
use super::wire::{Action, Item, NewFolder};
use crate::store::{Area, Folder, Language, Result, Shelf};

impl ImaStore {
    /// The folders of an agent's private area, if it has one.
    pub async fn private_folders(&self, agent: &str) -> Result<Vec<Folder>> {
        if self.known_on(&shelf_of(agent))?.is_empty() {
            self.look_for_private(agent).await?;
        }
        self.known_on(&shelf_of(agent))
    }

    /// Creates the area if need be, in the language of the top folder.
    pub async fn private_shelf(&self, agent: &str) -> Result<Shelf> {
        let shelf = shelf_of(agent);
        if self.known_on(&shelf)?.is_empty() {
            let language = self.look_for_private(agent).await?;
            if self.known_on(&shelf)?.is_empty() {
                let name = language.private_folder(agent);
                let request = json!({"knowledge_base_id": self.base.id, "name": name});
                let created: NewFolder = self.in_folder(Action::CreateFolder, request).await?;
                self.remember([Folder { shelf: shelf.clone(), id: created.media_id }])?;
            }
        }
        Ok(shelf)
    }

    /// Gives the language of the top folder, which it sees on the way.
    async fn look_for_private(&self, agent: &str) -> Result<Language> {
        // First, or the area would be all that a new journal knows, and pass for a survey.
        self.folder_for(&Area::Top.into()).await?;
        let names = Language::ALL.map(|language| language.private_folder(agent));
        let page = self.page(None, None).await?;
        let (is_cut, mut items) = (page.next().is_some(), page.items);
        // A root full of the owner's documents would take a day's listings to page through.
        for name in names.iter().filter(|_| is_cut) {
            items.extend(self.search_items(name).await?);
        }
        items.retain(Item::is_folder);
        let ours = items.iter().filter(|item| names.contains(&item.title.to_lowercase()));
        self.remember(
            ours.map(|item| Folder { shelf: shelf_of(agent), id: item.media_id.clone() }),
        )?;
        Ok(items.iter().find_map(|item| Language::of_top_folder(&item.title)).unwrap_or_default())
    }
}

fn shelf_of(agent: &str) -> Shelf {
    Shelf::new(format!("../{}", Language::En.private_folder(agent)))
}
