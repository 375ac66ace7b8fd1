//! The signed links that `get_media_info` gives out, and the host that honours them.

use http::{Method, Request, Response};
use serde_json::{Value, json};

use super::cos::hmac_hex;
use super::fields::{header, leaks_key};
use super::reply::{self, Error, Outcome, require_or};
use super::service::Service;

pub const PREFIX: &str = "/download/";

/// Stands in while nothing is served. Such links are only ever passed to `handle`.
const UNSERVED_ORIGIN: &str = "http://127.0.0.1:9";
const LIFETIME_SECONDS: i64 = 3600;

/// A link carries all that is needed to check it, so issuing one stores nothing.
struct Link {
    target: String,
    headers: [(&'static str, String); 3],
}

impl Link {
    fn new(media_id: &str, expires: i64) -> Self {
        let sign = hmac_hex("download", &format!("{media_id} {expires}"));
        let (in_query, in_header) = sign.split_at(20);
        Self {
            // The escapes catch a client that decodes or re-encodes the link.
            target: format!("{PREFIX}{media_id}?sign={in_query}%2B%2f%3D&expires={expires}"),
            headers: [
                ("X-IMA-Sign", in_header.to_owned()),
                ("X-IMA-Platform", "openapi".to_owned()),
                // Some HTTP libraries drop a header that has no value.
                ("X-IMA-Trace-ID", String::new()),
            ],
        }
    }
}

impl Service {
    pub fn download_link(&self, media_id: &str) -> Value {
        let link = Link::new(media_id, self.now.timestamp() + LIFETIME_SECONDS);
        let origin = self.origins.last().map_or(UNSERVED_ORIGIN, String::as_str);
        json!({
            "url": format!("{origin}{}", link.target),
            "headers": Value::from_iter(link.headers),
        })
    }

    pub fn download(&self, request: &Request<Vec<u8>>) -> Outcome<Response<Vec<u8>>> {
        require_or(405, request.method() == Method::GET, "must be a GET")?;
        let leaks = leaks_key(request, &self.api_key);
        require_or(403, !leaks, "the API key must not be sent with a download")?;

        let uri = request.uri();
        let media_id = &uri.path()[PREFIX.len()..];
        let expires = uri.query().and_then(|query| query.rsplit_once("&expires="));
        let expires = expires.and_then(|(_, at)| at.parse().ok()).unwrap_or(0);
        let link = Link::new(media_id, expires);
        let unchanged = uri.path_and_query().is_some_and(|t| *t == link.target);
        require_or(403, unchanged, "the link was changed")?;
        for (name, value) in &link.headers {
            let rule = format!("{name} must be sent as given");
            require_or(403, header(request, name) == Some(value), &rule)?;
        }

        if self.now.timestamp() > expires {
            return Err(Error::http(403));
        }
        let file = self.library.find(media_id).ok_or(Error::http(404))?;
        let bytes = self.library[file].bytes.to_vec();
        Ok(reply::response(200, "application/octet-stream", bytes))
    }
}
