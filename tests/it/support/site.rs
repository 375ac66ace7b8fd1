//! A web site on loopback, whose pages a test sets and whose visits it counts.

use std::collections::HashMap;
use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use chrono::{DateTime, Utc};
use http::{HeaderMap, Response, Uri};
use kbmail::protocol::Hash;
use parking_lot::Mutex;

use super::listener::Listener;

#[derive(Clone)]
enum Page {
    Content(Vec<u8>),
    Status(u16),
    Redirect(String),
    Silence,
}

/// A path that has not been set is not found.
pub struct Site {
    listener: Listener,
    pages: Arc<Mutex<HashMap<String, Page>>>,
    visits: Arc<Mutex<Vec<String>>>,
}

impl Site {
    pub fn start() -> Self {
        let pages = Arc::<Mutex<HashMap<String, Page>>>::default();
        let visits = Arc::<Mutex<Vec<String>>>::default();
        let (served, noted) = (pages.clone(), visits.clone());
        let answer = move |uri: Uri, headers: HeaderMap| async move {
            let page = served.lock().get(uri.path()).cloned().unwrap_or(Page::Status(404));
            let response = Response::builder();
            let response = match page {
                Page::Content(bytes) => {
                    let tag = format!("\"{}\"", Hash::of(&bytes));
                    match headers.get("if-none-match").is_some_and(|known| *known == tag) {
                        true => response.status(304).body(Body::empty()),
                        false => response.header("etag", tag).body(bytes.into()),
                    }
                }
                Page::Status(status) => response.status(status).body(Body::empty()),
                Page::Redirect(to) => {
                    response.status(302).header("location", to).body(Body::empty())
                }
                Page::Silence => std::future::pending().await,
            };
            let response = response.unwrap();
            noted.lock().push(format!("{uri} {}", response.status().as_u16()));
            response
        };
        Self { listener: Listener::start(Router::new().fallback(answer)), pages, visits }
    }

    pub fn url(&self, path: &str) -> String {
        format!("{}{path}", self.listener.url)
    }

    /// The same page on what kbmail takes for another host.
    pub fn url_at(&self, host: &str, path: &str) -> String {
        self.url(path).replace("127.0.0.1", host)
    }

    /// Like the other setters, it gives the page's address.
    pub fn put(&self, path: &str, content: impl AsRef<[u8]>) -> String {
        self.set(path, Page::Content(content.as_ref().to_vec()))
    }

    pub fn fail(&self, path: &str, status: u16) -> String {
        self.set(path, Page::Status(status))
    }

    pub fn redirect(&self, path: &str, to: &str) -> String {
        self.set(path, Page::Redirect(to.to_owned()))
    }

    pub fn hang(&self, path: &str) -> String {
        self.set(path, Page::Silence)
    }

    fn set(&self, path: &str, page: Page) -> String {
        self.pages.lock().insert(path.to_owned(), page);
        self.url(path)
    }

    /// Each as its target and the status that it got.
    pub fn visits(&self) -> Vec<String> {
        self.visits.lock().clone()
    }

    /// An RSS item with a page of its own.
    pub fn story(&self, title: &str, time: DateTime<Utc>) -> String {
        let link = self.put(&format!("/{}", Hash::of(title).short()), title);
        item(title, &link, &time.to_rfc2822())
    }
}

pub fn item(title: &str, link: &str, time: &str) -> String {
    format!("<item><title>{title}</title><link>{link}</link><pubDate>{time}</pubDate></item>")
}

pub fn rss(items: &[String]) -> String {
    format!("<rss version=\"2.0\"><channel><title>Feed</title>{}</channel></rss>", items.concat())
}
