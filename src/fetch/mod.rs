//! Fetches pages that strangers have linked to: politely, within limits, and only from the web.

mod guard;
mod html;

use std::collections::HashMap;
use std::ffi::OsString;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use http::StatusCode;
use http::header::{self, HeaderMap};
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use url::Url;

pub use guard::{Resolver, SystemResolver, looks_private};
pub use html::{text_of, title_of};

use self::guard::Guard;
use crate::network;

const SIZE_LIMIT: usize = 8 << 20;
const REDIRECTS: usize = 8;
/// As many as a browser opens.
const PER_HOST: usize = 6;
const AT_ONCE: usize = 48;

/// Each reads on from "it", and holds no address, since a feed's may hold a token.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("leads to a local or private address; `allow_hosts` under [digest] can allow its host")]
    Private,
    #[error("names a host that cannot be found")]
    NoSuchHost,
    #[error("refuses connections")]
    Refused,
    #[error("redirects without end")]
    Loop,
    #[error("redirects to another site")]
    Elsewhere,
    #[error("answers HTTP {0}")]
    Status(StatusCode),
    #[error("is larger than 8 MiB")]
    TooLarge,
    #[error("gives no answer in {}", humantime::format_duration(*.0))]
    Slow(Duration),
    #[error("cannot be reached ({0})")]
    Other(String),
}

impl Error {
    /// Whether it shows that nothing is there, and not only that we were turned away.
    pub fn is_dead(&self) -> bool {
        self.is_dead_given(std::env::var_os)
    }

    fn is_dead_given(&self, variable: impl Fn(&'static str) -> Option<OsString>) -> bool {
        match self {
            Self::Status(status) => matches!(status.as_u16(), 404 | 410),
            // Behind a proxy, this machine may be unable to look up any name.
            Self::NoSuchHost => ["HTTPS_PROXY", "https_proxy", "ALL_PROXY", "all_proxy"]
                .into_iter()
                .all(|name| variable(name).is_none_or(|proxy| proxy.is_empty())),
            Self::Refused | Self::Loop => true,
            _ => false,
        }
    }
}

impl From<reqwest::Error> for Error {
    fn from(error: reqwest::Error) -> Self {
        let error = anyhow::Error::from(error.without_url());
        match error.root_cause().downcast_ref::<std::io::Error>().map(std::io::Error::kind) {
            Some(std::io::ErrorKind::ConnectionRefused) => Self::Refused,
            _ => Self::Other(error.root_cause().to_string()),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Want {
    Body,
    /// Only whether it is there. It is a GET all the same, since many sites mishandle HEAD.
    Answer,
}

pub struct Visit {
    /// Where the redirects led, as far as they were followed.
    pub url: Url,
    pub outcome: Result<Page, Error>,
}

pub struct Page {
    pub is_unchanged: bool,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

pub struct Fetcher {
    guard: Guard,
    /// For one request, not counting the wait for its turn.
    timeout: Duration,
    direct: OnceLock<reqwest::Client>,
    proxied: OnceLock<reqwest::Client>,
    hosts: Mutex<HashMap<String, Arc<Semaphore>>>,
    slots: Semaphore,
    stays_on_site: bool,
}

impl Fetcher {
    /// The `allowed` hosts may be local or private.
    pub fn new(allowed: Vec<String>, timeout: Duration, resolver: Arc<dyn Resolver>) -> Self {
        Self {
            guard: Guard::new(allowed, resolver),
            timeout,
            direct: OnceLock::new(),
            proxied: OnceLock::new(),
            hosts: Mutex::default(),
            slots: Semaphore::new(AT_ONCE),
            stays_on_site: false,
        }
    }

    /// For a caller that has leave to visit one host, and no other.
    pub fn within_one_site(self) -> Self {
        Self { stays_on_site: true, ..self }
    }

    pub async fn get(&self, url: &Url, headers: &HeaderMap, want: Want) -> Visit {
        let mut url = url.clone();
        for _ in 0..=REDIRECTS {
            let host = self.turns_at(&url);
            let _turn = (host.acquire().await, self.slots.acquire().await);
            let step = tokio::time::timeout(self.timeout, self.step(&url, headers, want)).await;
            match step.unwrap_or(Err(Error::Slow(self.timeout))) {
                Ok(Step::Moved(next)) if self.stays_on_site && !is_same_site(&url, &next) => {
                    return Visit { url: next, outcome: Err(Error::Elsewhere) };
                }
                Ok(Step::Moved(next)) => url = next,
                Ok(Step::Arrived(page)) => return Visit { url, outcome: Ok(page) },
                Err(error) => return Visit { url, outcome: Err(error) },
            }
        }
        Visit { url, outcome: Err(Error::Loop) }
    }

    fn turns_at(&self, url: &Url) -> Arc<Semaphore> {
        let mut hosts = self.hosts.lock();
        let host = hosts.entry(url.origin().ascii_serialization());
        host.or_insert_with(|| Arc::new(Semaphore::new(PER_HOST))).clone()
    }

    async fn step(&self, url: &Url, headers: &HeaderMap, want: Want) -> Result<Step, Error> {
        self.guard.vet(url).await?;
        let mut reply = self.client(url)?.get(url.clone()).headers(headers.clone()).send().await?;
        let status = reply.status();
        let location = reply.headers().get(header::LOCATION).filter(|_| status.is_redirection());
        if let Some(Ok(next)) = location.map(|to| url.join(&String::from_utf8_lossy(to.as_bytes())))
        {
            return Ok(Step::Moved(next));
        }
        let is_unchanged = status == StatusCode::NOT_MODIFIED && !headers.is_empty();
        if !status.is_success() && !is_unchanged {
            return Err(Error::Status(status));
        }
        let announced = reply.content_length().unwrap_or(0);
        let mut body = Vec::new();
        while want == Want::Body
            && let Some(chunk) = reply.chunk().await?
        {
            body.extend(chunk);
            if announced.max(body.len() as u64) > SIZE_LIMIT as u64 {
                return Err(Error::TooLarge);
            }
        }
        Ok(Step::Arrived(Page { is_unchanged, headers: reply.headers().clone(), body }))
    }

    /// A proxy looks the name up again, and could be told a private address. With HTTPS the
    /// certificate then fails to match. Plain HTTP has no such check, so it never uses the proxy.
    fn client(&self, url: &Url) -> reqwest::Result<&reqwest::Client> {
        let is_direct = network::is_local(url) || url.scheme() == "http" && !self.guard.allows(url);
        let slot = if is_direct { &self.direct } else { &self.proxied };
        if let Some(client) = slot.get() {
            return Ok(client);
        }
        let builder = network::client(url).dns_resolver(self.guard.clone());
        let builder = if is_direct { builder.no_proxy().tls_certs_only([]) } else { builder };
        let client = builder.build()?;
        Ok(slot.get_or_init(|| client))
    }
}

/// A move to HTTPS on the usual port stays on the site.
fn is_same_site(from: &Url, to: &Url) -> bool {
    from.origin() == to.origin()
        || from.host() == to.host() && to.scheme() == "https" && from.port().or(to.port()).is_none()
}

enum Step {
    Moved(Url),
    Arrived(Page),
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unknown_host_is_dead_unless_a_proxy_might_know_it() {
        assert!(Error::NoSuchHost.is_dead_given(|_| None));
        assert!(Error::NoSuchHost.is_dead_given(|_| Some(OsString::new())));
        assert!(!Error::NoSuchHost.is_dead_given(|_| Some("http://proxy.example".into())));
    }
}
