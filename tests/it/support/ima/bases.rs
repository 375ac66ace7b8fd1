//! The actions that find and describe bases.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE;
use serde_json::{Map, Value, json};

use super::Probe;
use super::fields::Fields;
use super::reply::{Error, Outcome};
use super::service::Service;

impl Service {
    /// Ids take turns between the two forms that the service uses.
    pub fn add_base(&mut self, name: &str) -> String {
        let token = self.token();
        let id = if self.library.bases.len().is_multiple_of(2) {
            format!("ima_kb_{}", &token[..8])
        } else {
            URL_SAFE.encode(token)
        };
        self.library.add_base(&id, name, self.now);
        id
    }

    pub fn search_bases(&mut self, fields: Fields) -> Outcome<Value> {
        fields.allow(&["query", "cursor", "limit"])?;
        let query = fields.text("query")?.to_lowercase();
        let page = fields.page(20)?;
        self.recount();

        let (id_key, name_key) =
            if self.options.legacy_envelope { ("id", "name") } else { ("kb_id", "kb_name") };
        let role = if self.options.read_only { "普通成员" } else { "创建者" };
        let bases = self.library.bases.iter();
        let found: Vec<_> = bases
            .filter(|base| !base.deleted && base.name.to_lowercase().contains(&query))
            .collect();
        Ok(page.of(&found, "info_list", |base| {
            json!({
                id_key: base.id,
                name_key: base.name,
                "content_count": base.reported_count.to_string(),
                "member_count": "2",
                "role_type": role,
                "base_type": "共享知识库",
            })
        }))
    }

    /// Answers for deleted bases too, and leaves out ids that it does not know.
    pub fn describe_bases(&mut self, fields: Fields) -> Outcome<Value> {
        fields.allow(&["ids"])?;
        let mut infos = Map::new();
        for id in fields.list("ids", 20)? {
            let id = id.as_str();
            let id = id.ok_or_else(|| Error::malformed("ids must be strings"))?;
            if let Some(base) = self.library.bases.iter().find(|base| base.id == id) {
                let info = json!({"id": id, "name": base.name, "description": ""});
                infos.insert(id.to_owned(), info);
            }
        }
        Ok(json!({"infos": infos}))
    }

    pub fn addable_bases(&mut self, fields: Fields) -> Outcome<Value> {
        fields.allow(&["cursor", "limit"])?;
        let page = fields.page(50)?;
        let bases = self.library.bases.iter();
        let writable: Vec<_> =
            bases.filter(|base| !base.deleted && !self.options.read_only).collect();
        Ok(page.of(
            &writable,
            "addable_knowledge_base_list",
            |base| json!({"id": base.id, "name": base.name}),
        ))
    }

    fn recount(&mut self) {
        if self.options.count == Probe::Frozen {
            return;
        }
        let cutoff = self.probe_cutoff(self.options.count);
        let library = &mut self.library;
        for position in 0..library.bases.len() {
            let base = &library.bases[position];
            library.bases[position].reported_count = if self.options.count_includes_folders {
                library.until(&base.files, cutoff).len()
            } else {
                library.census(base.root, cutoff).0
            };
        }
    }
}
