//! The actions that change a base. None deletes or overwrites.

use std::sync::Arc;

use chrono::TimeDelta;
use serde_json::{Map, Value, json};

use super::cos::Credential;
use super::fields::Fields;
use super::library::{Entry, Slot};
use super::reply::{BAD_REQUEST, Error, MODERATED, NO_PERMISSION, Outcome, require};
use super::service::Service;
use super::{Moves, RepeatedAdd, media};

/// What `create_media` was promised, and how far the client has come since.
pub struct Upload {
    pub credential: Credential,
    pub size: u64,
    pub content_type: String,
    pub object: Option<Arc<[u8]>>,
    base: usize,
    file_name: String,
    media_type: u64,
    added: bool,
}

impl Service {
    pub fn create_media(&mut self, fields: Fields) -> Outcome<Value> {
        fields.allow(&[
            "knowledge_base_id",
            "file_name",
            "file_size",
            "content_type",
            "file_ext",
        ])?;
        let file_name = fields.filled_text("file_name")?;
        let content_type = fields.filled_text("content_type")?;
        let size = fields.number("file_size")?;
        let extension = fields.filled_text("file_ext")?;
        require(
            media::extension(file_name).is_some_and(|own| own.eq_ignore_ascii_case(extension)),
            "file_ext must be the extension of file_name, without the dot",
        )?;
        let media_type = media::type_of(file_name)
            .ok_or_else(|| Error::malformed(format!("there is no media type for {extension}")))?;
        require(size > 0, "file_size must not be 0")?;
        require(media::fits(media_type, size), "file_size is over 10 MB")?;
        let base = self.base(fields.filled_text("knowledge_base_id")?)?;
        self.may_write()?;

        let media_id = self.new_media_id();
        let credential = self.issue_credential(&media_id, extension);
        let data = json!({"media_id": media_id, "cos_credential": credential.to_json()});
        let upload = Upload {
            credential,
            size,
            content_type: content_type.to_owned(),
            object: None,
            base,
            file_name: file_name.to_owned(),
            media_type,
            added: false,
        };
        self.uploads.insert(media_id, upload);
        Ok(data)
    }

    pub fn add_knowledge(&mut self, fields: Fields) -> Outcome<Value> {
        fields.allow(&[
            "knowledge_base_id",
            "folder_id",
            "media_type",
            "media_id",
            "title",
            "file_info",
        ])?;
        let folder = self.addressed_folder(fields)?;
        self.may_write()?;
        let media_id = fields.filled_text("media_id")?;
        let upload = self.uploads.get_mut(media_id);
        let upload = upload.ok_or_else(|| Error::malformed("media_id is not from create_media"))?;
        require(upload.base == self.library[folder].base, "the upload was made for another base")?;
        let bytes = upload.object_described_by(fields)?;

        let banned = self.options.banned_word.as_deref();
        if banned.is_some_and(|word| String::from_utf8_lossy(&bytes).contains(word)) {
            return Err(Error::code(MODERATED));
        }
        let data = json!({"media_id": media_id});
        let repeated = std::mem::replace(&mut upload.added, true);
        match self.options.repeated_add {
            RepeatedAdd::Ignored if repeated => return Ok(data),
            RepeatedAdd::Refused if repeated => return Err(Error::code(BAD_REQUEST)),
            _ => {}
        }
        let (name, media_type) = (upload.file_name.clone(), upload.media_type);
        let keeps_id = !repeated && !self.options.listing_changes_media_id;
        let id = keeps_id.then(|| media_id.to_owned());
        self.store_file(folder, &name, media_type, bytes, id);
        Ok(data)
    }

    /// Never looks for a folder of the same name, and reads the parent from `folder_id` alone.
    pub fn create_folder(&mut self, fields: Fields) -> Outcome<Value> {
        fields.allow(&["knowledge_base_id", "name", "folder_id"])?;
        let name = fields.filled_text("name")?;
        let parent = self.addressed_folder(fields)?;
        self.may_write()?;
        let folder = self.library.add_folder(parent, name, self.now);
        Ok(json!({"media_id": self.library[folder].id}))
    }

    pub fn move_knowledge(&mut self, fields: Fields) -> Outcome<Value> {
        if self.options.moves == Moves::Missing {
            return Err(Error::http(404));
        }
        fields.allow(&[
            "src_knowledge_base_id",
            "dst_knowledge_base_id",
            "dst_folder_id",
            "infos",
        ])?;
        let mut ids = Vec::new();
        for info in fields.objects("infos", 10)? {
            info.allow(&["media_id"])?;
            ids.push(info.filled_text("media_id")?);
        }
        let source = self.base(fields.filled_text("src_knowledge_base_id")?)?;
        let target = self.base(fields.filled_text("dst_knowledge_base_id")?)?;
        let folder = self.folder(target, fields.optional_text("dst_folder_id")?)?;
        self.may_write()?;

        let mut results = Map::new();
        if self.options.moves == Moves::Work {
            for id in ids {
                results.insert(id.to_owned(), self.move_file(id, source, folder));
            }
        }
        Ok(json!({"move_results": results}))
    }

    /// Adds a file under `id`, or under a new id if there is none.
    pub fn store_file(
        &mut self,
        folder: Slot,
        name: &str,
        media_type: u64,
        bytes: Arc<[u8]>,
        id: Option<String>,
    ) {
        let mut title = name.to_owned();
        if self.options.suffix_duplicates && self.library.named(folder, name).next().is_some() {
            let beijing = self.now + TimeDelta::hours(8);
            let suffix = beijing.format("_%y%m%d%H%M%S").to_string();
            title.insert_str(name.rfind('.').unwrap_or(name.len()), &suffix);
        }
        let id = id.unwrap_or_else(|| self.new_media_id());
        let mut file = Entry::new(id, &title, media_type, self.now);
        file.bytes = bytes;
        self.library.add_file(folder, file);
    }

    fn move_file(&mut self, id: &str, source: usize, folder: Slot) -> Value {
        let library = &mut self.library;
        match library.find(id) {
            Some(file) if library[file].base == source && !library[file].is_folder() => {
                library.move_file(file, folder);
                json!({"ret_code": 0, "err_msg": ""})
            }
            _ => json!({"ret_code": BAD_REQUEST, "err_msg": "文件不存在"}),
        }
    }

    fn new_media_id(&mut self) -> String {
        format!("media_{}", self.token())
    }

    fn may_write(&self) -> Outcome<()> {
        if self.options.read_only {
            return Err(Error::code(NO_PERMISSION));
        }
        Ok(())
    }
}

impl Upload {
    /// The uploaded bytes, if `add_knowledge` says of them what `create_media` did.
    fn object_described_by(&self, fields: Fields) -> Outcome<Arc<[u8]>> {
        let info = fields.object("file_info")?;
        info.allow(&["cos_key", "file_size", "file_name"])?;
        require(
            fields.number("media_type")? == self.media_type,
            "media_type must fit the file's extension",
        )?;
        require(
            fields.text("title")? == self.file_name && info.text("file_name")? == self.file_name,
            "title and file_name must be the name given to create_media",
        )?;
        require(
            info.number("file_size")? == self.size,
            "file_size must be the size given to create_media",
        )?;
        require(
            info.text("cos_key")? == self.credential.cos_key,
            "cos_key must be the one from create_media",
        )?;
        let object = self.object.clone();
        object.ok_or_else(|| Error::malformed("nothing was uploaded to cos_key"))
    }
}
