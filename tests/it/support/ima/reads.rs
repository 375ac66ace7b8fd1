//! The actions that look into a base.

use serde_json::{Value, json};

use super::fields::Fields;
use super::library::Slot;
use super::media;
use super::reply::{BASE_DELETED, Error, Outcome, UNREADABLE, require};
use super::service::Service;

/// How many files of subfolders a root shows when `root_lists_subfolder_files` is on.
const RECENT_FILES: usize = 20;

impl Service {
    pub fn list(&mut self, fields: Fields) -> Outcome<Value> {
        fields.allow(&["knowledge_base_id", "folder_id", "cursor", "limit"])?;
        let page = fields.page(50)?;
        let folder = self.addressed_folder(fields)?;
        let cutoff = self.cutoff(self.options.visible_after);
        let library = &self.library;

        let mut guests = Vec::new();
        if self.options.root_lists_subfolder_files && library[folder].parent.is_none() {
            let files = library.until(&library.bases[library[folder].base].files, cutoff);
            let newest = files.iter().copied().rev();
            let elsewhere = newest.filter(|&at| library[at].parent != Some(folder));
            guests.extend(elsewhere.take(RECENT_FILES));
        }
        let entries = library.listing(folder, &guests, self.options.order, cutoff);
        let mut data = page.of(&entries, "knowledge_list", |&at| self.row(at, "tags", json!([])));

        let path = library.lineage(folder).into_iter().map(|at| {
            let (files, folders) = library.census(at, cutoff);
            json!({
                "folder_id": library[at].id,
                "name": library[at].title,
                "file_number": files.to_string(),
                "folder_number": folders.to_string(),
            })
        });
        data["current_path"] = path.collect();
        Ok(data)
    }

    /// Nothing in the reply tells that hits were cut off, and a cursor leads to no more.
    pub fn search(&mut self, fields: Fields) -> Outcome<Value> {
        fields.allow(&["knowledge_base_id", "query", "cursor"])?;
        let query = fields.text("query")?;
        fields.offset()?;
        let base = self.base(fields.filled_text("knowledge_base_id")?)?;
        let cutoff = self.probe_cutoff(self.options.search);
        let library = &self.library;

        let matching = self.options.search_matches;
        let hits = library.titles.search(query, matching, &mut self.rng, |at| {
            let file = &library[at];
            file.base == base && !file.removed && file.added_at <= cutoff
        });
        let rows = hits.iter().map(|&at| self.row(at, "highlight_content", json!("")));
        Ok(Value::from_iter([("info_list", rows.collect::<Value>())]))
    }

    pub fn check_names(&mut self, fields: Fields) -> Outcome<Value> {
        fields.allow(&["knowledge_base_id", "folder_id", "params"])?;
        let params = fields.objects("params", 2_000)?;
        let folder = self.addressed_folder(fields)?;
        let cutoff = self.probe_cutoff(self.options.names);
        let library = &self.library;

        let mut results = Vec::new();
        for param in params {
            param.allow(&["name", "media_type"])?;
            let name = param.filled_text("name")?;
            let media_type = param.number("media_type")?;
            require(
                media_type == media::FOLDER || media::type_of(name) == Some(media_type),
                "media_type must fit the name's extension",
            )?;
            let repeated = library
                .named(folder, name)
                .any(|at| library[at].media_type == media_type && library[at].added_at <= cutoff);
            results.push(json!({"name": name, "is_repeated": repeated}));
        }
        Ok(Value::from_iter([("results", results)]))
    }

    pub fn media_info(&mut self, fields: Fields) -> Outcome<Value> {
        fields.allow(&["media_id"])?;
        let slot = self.library.find(fields.filled_text("media_id")?);
        let entry = &self.library[slot.ok_or(Error::code(UNREADABLE))?];
        if self.library.bases[entry.base].deleted {
            return Err(Error::code(BASE_DELETED));
        }
        let too_new = entry.added_at > self.cutoff(self.options.readable_after);
        if too_new || !self.options.export_allowed {
            return Err(Error::code(UNREADABLE));
        }
        let linked = !entry.is_folder() && !self.options.omit_url_info;
        let url_info = linked.then(|| self.download_link(&entry.id));
        Ok(json!({"media_type": entry.media_type, "url_info": url_info}))
    }

    /// A line of a listing or a search, which differ in one field.
    fn row(&self, slot: Slot, extra_key: &str, extra: Value) -> Value {
        let entry = &self.library[slot];
        json!({
            "media_id": entry.id,
            "title": entry.title,
            "parent_folder_id": entry.parent.map(|parent| &self.library[parent].id),
            "media_type": entry.media_type,
            extra_key: extra,
        })
    }
}
