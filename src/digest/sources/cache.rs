//! Conditional requests: a source that has not changed is read from its last copy.

use std::path::Path;

use http::HeaderMap;
use http::header::{ETAG, IF_MODIFIED_SINCE, IF_NONE_MATCH, LAST_MODIFIED};
use url::Url;

use crate::fetch::{Error, Fetcher, Want};
use crate::protocol::Hash;

const VALIDATORS: [(http::HeaderName, http::HeaderName); 2] =
    [(ETAG, IF_NONE_MATCH), (LAST_MODIFIED, IF_MODIFIED_SINCE)];

/// Gives the body, and the address that it came from. A copy is a line for each validator and then
/// the body. It only saves a download, so its failures are ignored.
pub async fn fetch(fetcher: &Fetcher, url: &Url, dir: &Path) -> Result<(Url, Vec<u8>), Error> {
    let path = dir.join(Hash::of(url.as_str()).to_string());
    let copy = tokio::fs::read(&path).await.unwrap_or_default();
    let mut lines = copy.splitn(VALIDATORS.len() + 1, |&byte| byte == b'\n');
    let mut conditions = HeaderMap::new();
    for ((_, condition), line) in VALIDATORS.into_iter().zip(&mut lines) {
        let value = http::HeaderValue::from_bytes(line).ok().filter(|value| !value.is_empty());
        conditions.extend(value.map(|value| (condition, value)));
    }
    let visit = fetcher.get(url, &conditions, Want::Body).await;
    let page = visit.outcome?;
    if page.is_unchanged {
        return Ok((visit.url, lines.next().unwrap_or_default().to_vec()));
    }
    let [tag, time] =
        VALIDATORS.map(|(name, _)| page.headers.get(name).map_or(&[][..], |it| it.as_bytes()));
    if tag.len() + time.len() > 0 {
        let (copy, dir) = ([tag, time, &page.body].join(&b'\n'), dir.to_owned());
        let keep = move || {
            std::fs::create_dir_all(&dir)?;
            let mut file = tempfile::NamedTempFile::new_in(dir)?;
            std::io::Write::write_all(&mut file, &copy)?;
            file.persist(path).map_err(|failure| failure.error)
        };
        _ = tokio::task::spawn_blocking(keep).await;
    }
    Ok((visit.url, page.body))
}
