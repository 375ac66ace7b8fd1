//! Tencent's object store, which takes a file's bytes between `create_media` and `add_knowledge`.

use std::collections::BTreeMap;

use hmac::{Hmac, KeyInit, Mac};
use http::{Method, Request, Response};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde_json::{Value, json};
use sha1::{Digest, Sha1};

use super::fields::{header, leaks_key};
use super::reply::{self, Error, Outcome, require_or};
use super::service::Service;

pub const HOST: &str = "emu-1250000000.cos.ap-test.myqcloud.com";
const BUCKET: &str = "emu-1250000000";
const REGION: &str = "ap-test";
const KEY_PREFIX: &str = "2/FakeUser/file_manager/";
const LIFETIME_SECONDS: i64 = 12 * 3600;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

/// Permission to write one object for a while.
pub struct Credential {
    pub cos_key: String,
    token: String,
    secret_id: String,
    secret_key: String,
    start_time: i64,
    expired_time: i64,
}

impl Credential {
    pub fn to_json(&self) -> Value {
        json!({
            "token": self.token,
            "secret_id": self.secret_id,
            "secret_key": self.secret_key,
            "start_time": self.start_time.to_string(),
            "expired_time": self.expired_time.to_string(),
            "appid": "1250000000",
            "bucket_name": BUCKET,
            "region": REGION,
            "custom_domain": "not-for-uploads.invalid",
            "cos_key": self.cos_key,
        })
    }

    fn verify(&self, request: &Request<Vec<u8>>, path: &str, now: i64) -> Outcome<()> {
        let token = header(request, "x-cos-security-token");
        require_or(403, token == Some(&self.token), "wrong security token")?;

        let authorization = header(request, "authorization").unwrap_or_default();
        let pairs = authorization.split('&');
        let given: BTreeMap<_, _> = pairs.filter_map(|pair| pair.split_once('=')).collect();
        let key_time = *given.get("q-key-time").unwrap_or(&"");
        let rule = "Authorization's q-key-time must be the credential's, or include the present";
        require_or(403, self.allows(key_time, now), rule)?;
        for (name, expected) in [
            ("q-sign-algorithm", "sha1"),
            ("q-ak", &self.secret_id),
            ("q-sign-time", key_time),
            ("q-url-param-list", ""),
        ] {
            let rule = format!("wrong {name} in Authorization");
            require_or(403, given.get(name) == Some(&expected), &rule)?;
        }

        let names = given.get("q-header-list").unwrap_or(&"").split(';');
        let names: Vec<_> = names.collect();
        require_or(
            403,
            names.is_sorted() && names.contains(&"content-length") && names.contains(&"host"),
            "q-header-list must be sorted and hold content-length and host",
        )?;
        let length = request.body().len().to_string();
        let mut signed = Vec::new();
        for name in names {
            let value = match name {
                "host" => host(request),
                "content-length" => Some(length.as_str()),
                _ => header(request, name),
            };
            let missing = || Error::http(403).violating(format!("{name} is signed but not sent"));
            signed.push((name, value.ok_or_else(missing)?));
        }
        let expected = signature(
            &sign_key(&self.secret_key, key_time),
            key_time,
            &request_digest(path, &signed),
        );
        let matches = given.get("q-signature") == Some(&expected.as_str());
        require_or(403, matches, "wrong signature")
    }

    /// Some working clients sign for a span of their own clock, which is fine while it is right.
    fn allows(&self, key_time: &str, now: i64) -> bool {
        let span = key_time.split_once(';');
        let span = span.and_then(|(start, end)| Some(start.parse().ok()?..=end.parse().ok()?));
        span.is_some_and(|span| {
            span == (self.start_time..=self.expired_time) || span.contains(&now)
        })
    }
}

impl Service {
    pub fn issue_credential(&mut self, media_id: &str, extension: &str) -> Credential {
        Credential {
            cos_key: format!("{KEY_PREFIX}{media_id}.{extension}"),
            token: self.token(),
            secret_id: format!("fake-id-{}", self.token()),
            secret_key: self.token(),
            start_time: self.now.timestamp(),
            expired_time: self.now.timestamp() + LIFETIME_SECONDS,
        }
    }

    pub fn cos_put(&mut self, request: &Request<Vec<u8>>) -> Outcome<Response<Vec<u8>>> {
        require_or(405, request.method() == Method::PUT, "must be a PUT")?;
        let right_host = host(request) == Some(HOST);
        require_or(404, right_host, "Host must name the bucket and its region")?;
        let leaks = leaks_key(request, &self.api_key);
        require_or(403, !leaks, "the API key must not be sent to COS")?;
        require_or(403, request.uri().query().is_none(), "unsigned query")?;

        let path = percent_decode_str(request.uri().path()).decode_utf8_lossy();
        let key = path.strip_prefix('/').unwrap_or_default();
        let media_id = key.strip_prefix(KEY_PREFIX).and_then(|name| name.split('.').next());
        let upload = media_id
            .and_then(|id| self.uploads.get_mut(id))
            .filter(|upload| upload.credential.cos_key == key)
            .ok_or_else(|| Error::http(403).violating("the path is not an issued cos_key"))?;

        // An HTTP library adds Content-Length on the wire, so a request in memory may lack it.
        let body = request.body();
        let length = header(request, "content-length");
        require_or(
            400,
            length.is_none_or(|length| length.parse() == Ok(body.len()))
                && !request.headers().contains_key("transfer-encoding"),
            "Content-Length must give the length of the body",
        )?;
        upload.credential.verify(request, &path, self.now.timestamp())?;
        require_or(
            400,
            body.len() as u64 == upload.size,
            "the body must have the size given to create_media",
        )?;
        require_or(
            400,
            header(request, "content-type") == Some(&upload.content_type),
            "Content-Type must be the one given to create_media",
        )?;
        if self.now.timestamp() > upload.credential.expired_time {
            return Err(Error::http(403));
        }
        upload.object = Some(body.as_slice().into());
        Ok(reply::response(200, "application/xml", Vec::new()))
    }
}

/// The Host that the request would have on the wire.
pub fn host(request: &Request<Vec<u8>>) -> Option<&str> {
    header(request, "host").or_else(|| Some(request.uri().authority()?.as_str()))
}

pub fn sign_key(secret_key: &str, key_time: &str) -> String {
    hmac_hex(secret_key, key_time)
}

/// The SHA-1 of a PUT without a query. `path` is decoded; `headers` are lower-case and sorted.
pub fn request_digest(path: &str, headers: &[(&str, &str)]) -> String {
    let headers: Vec<_> = headers
        .iter()
        .map(|(name, value)| format!("{name}={}", utf8_percent_encode(value, ESCAPED)))
        .collect();
    let text = format!("put\n{path}\n\n{}\n", headers.join("&"));
    hex::encode(Sha1::digest(text))
}

pub fn signature(sign_key: &str, key_time: &str, request_digest: &str) -> String {
    hmac_hex(sign_key, &format!("sha1\n{key_time}\n{request_digest}\n"))
}

pub fn hmac_hex(key: &str, message: &str) -> String {
    let mut mac = Hmac::<Sha1>::new_from_slice(key.as_bytes()).expect("HMAC takes any key");
    mac.update(message.as_bytes());
    hex::encode(mac.finalize().into_bytes())
}
