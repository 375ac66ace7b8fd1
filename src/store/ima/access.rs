//! How to reach IMA: its addresses, and the owner's credentials.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use url::Url;

use super::transport::{Http, Transport};
use crate::network;
use crate::protocol::{Hash, decode};
use crate::store::{Error, Result};

pub const KEY_PAGE: &str = "https://ima.qq.com/agent-interface";
const ADDRESS: &str = "https://ima.qq.com";
pub(super) const PREFIX: &str = "/openapi/wiki/v1";

/// The variables that hold a client id and its key, in the order that IMA's own clients try them.
pub const CREDENTIAL_VARIABLES: [[&str; 2]; 2] =
    [["IMA_CLIENT_ID", "IMA_API_KEY"], ["IMA_OPENAPI_CLIENTID", "IMA_OPENAPI_APIKEY"]];

#[derive(Clone)]
pub struct Access {
    pub address: String,
    /// Replaces the scheme and address of uploads, while their `Host` header stays.
    pub upload_address: Option<String>,
    /// The spacing between calls.
    pub pace: Duration,
    pub credentials: Vec<Credentials>,
    /// Holds `client_id` and `api_key`. Read for every call, so a new key needs no restart.
    pub credential_dir: Option<PathBuf>,
    pub transport: Arc<dyn Transport>,
}

/// Has no `Debug`, so that it cannot reach a log.
#[derive(Clone)]
pub struct Credentials {
    pub client_id: String,
    pub api_key: String,
    /// Where they came from, for messages.
    pub source: String,
}

impl Credentials {
    /// Lets us remember that a key was rejected without storing the key.
    pub(super) fn digest(&self) -> String {
        Hash::of(format!("{}\n{}", self.client_id, self.api_key)).short()
    }
}

impl Access {
    pub const PACE: Duration = Duration::from_millis(1200);

    pub fn from_environment() -> Self {
        let variable = |name| {
            std::env::var(name)
                .ok()
                .map(|value| value.trim().to_owned())
                .filter(|value| !value.is_empty())
        };
        let pair = |[id, key]: [&'static str; 2]| {
            Some(Credentials {
                client_id: variable(id)?,
                api_key: variable(key)?,
                source: format!("{id} and {key}"),
            })
        };
        let pace = variable("KBMAIL_IMA_PACE_MS").and_then(|millis| millis.parse().ok());
        Self {
            address: variable("IMA_BASE_URL").unwrap_or_else(|| ADDRESS.to_owned()),
            upload_address: variable("IMA_COS_URL"),
            pace: pace.map_or(Self::PACE, Duration::from_millis),
            credentials: CREDENTIAL_VARIABLES.into_iter().filter_map(pair).collect(),
            credential_dir: std::env::home_dir().map(|home| home.join(".config").join("ima")),
            transport: Arc::new(Http::default()),
        }
    }

    /// Every set of credentials on this machine, best first.
    pub fn all_credentials(&self) -> Result<Vec<Credentials>> {
        let from_files = self.credential_dir.as_ref().and_then(|dir| {
            let read = |name| {
                Some(decode(&std::fs::read(dir.join(name)).ok()?).trim().to_owned())
                    .filter(|text| !text.is_empty())
            };
            Some(Credentials {
                client_id: read("client_id")?,
                api_key: read("api_key")?,
                source: "~/.config/ima".to_owned(),
            })
        });
        let all: Vec<_> = self.credentials.iter().cloned().chain(from_files).collect();
        if all.is_empty() {
            return Err(Error::NeedsOwner(format!(
                "no IMA credentials were found; get them at {KEY_PAGE}, and save them as \
                 ~/.config/ima/client_id and ~/.config/ima/api_key, or set IMA_CLIENT_ID and \
                 IMA_API_KEY"
            )));
        }
        Ok(all)
    }

    /// The URL to which an action's name is added.
    pub fn endpoint(&self, prefix: &str) -> Result<String> {
        let endpoint =
            format!("{}/{}", self.address.trim_end_matches('/'), prefix.trim_matches('/'));
        let url = secure(&endpoint, "IMA_BASE_URL")?;
        // Both mistakes come from a widely read tutorial.
        if url.host_str() == Some("ima.tencent.com") {
            return Err(Error::NeedsOwner(format!(
                "ima.tencent.com, which a popular tutorial gives, is not IMA's API; unset \
                 IMA_BASE_URL to use {ADDRESS}"
            )));
        }
        let path = format!("{}/", url.path());
        if let Some(wrong) =
            ["/api/v1/", "/wiki/v1/"].into_iter().find(|wrong| path.starts_with(wrong))
        {
            return Err(Error::NeedsOwner(format!(
                "{wrong}, which a popular tutorial gives, is not IMA's path; the right one is \
                 {PREFIX}, so remove `prefix` from config.toml and any path from IMA_BASE_URL"
            )));
        }
        if path.matches(PREFIX).count() > 1 {
            return Err(Error::NeedsOwner(format!(
                "IMA_BASE_URL already ends in {PREFIX}; give only the scheme and host"
            )));
        }
        Ok(endpoint)
    }
}

/// Refuses to send anything in the clear beyond this machine.
pub(super) fn secure(address: &str, what: &str) -> Result<Url> {
    match Url::parse(address) {
        Ok(url) if network::is_confidential(&url) => Ok(url),
        _ => Err(Error::NeedsOwner(format!(
            "{what} must start with https://; plain http:// is for loopback only"
        ))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(address: &str, prefix: &str) -> String {
        let access = Access { address: address.to_owned(), ..Access::from_environment() };
        access.endpoint(prefix).unwrap_err().to_string()
    }

    #[test]
    fn a_wrong_address_is_explained_before_anything_is_sent() {
        assert!(refusal("https://ima.tencent.com", PREFIX).contains("https://ima.qq.com"));
        assert!(refusal(ADDRESS, "/api/v1/").contains(PREFIX));
        assert!(refusal("https://ima.qq.com/wiki/v1", PREFIX).contains("tutorial"));
        assert!(refusal("http://example.org", PREFIX).contains("loopback"));
        assert!(refusal("http://127.0.0.1.example.org", PREFIX).contains("loopback"));
    }
}
