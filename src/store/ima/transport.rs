//! One HTTP exchange. A trait, so that a simulated day can run without sockets.

use std::sync::OnceLock;
use std::time::Duration;

use async_trait::async_trait;
use http::{Request, Response};

use crate::network;
use crate::store::{Error, Result};

#[async_trait]
pub trait Transport: Send + Sync {
    /// Fails with [`Error::TooLarge`] past `limit` bytes, and otherwise [`Error::Offline`].
    async fn send(&self, request: Request<Vec<u8>>, limit: u64) -> Result<Response<Vec<u8>>>;
}

/// Its clients are built on first use, since loading certificates would slow every command.
#[derive(Default)]
pub struct Http {
    internet: OnceLock<reqwest::Client>,
    loopback: OnceLock<reqwest::Client>,
}

impl Http {
    fn client(&self, url: &url::Url) -> reqwest::Result<&reqwest::Client> {
        let slot = if network::is_local(url) { &self.loopback } else { &self.internet };
        if let Some(client) = slot.get() {
            return Ok(client);
        }
        let client = network::client(url).build()?;
        Ok(slot.get_or_init(|| client))
    }
}

#[async_trait]
impl Transport for Http {
    async fn send(&self, request: Request<Vec<u8>>, limit: u64) -> Result<Response<Vec<u8>>> {
        // Half a minute, and time for the bytes at 50 KB a second.
        let patience = Duration::from_secs(30 + (request.body().len() as u64 + limit) / 50_000);
        let mut request = reqwest::Request::try_from(request).map_err(unreachable)?;
        *request.timeout_mut() = Some(patience);
        let client = self.client(request.url()).map_err(unreachable)?;
        let mut reply = client.execute(request).await.map_err(unreachable)?;
        let mut response = Response::new(Vec::new());
        *response.status_mut() = reply.status();
        let announced = reply.content_length().unwrap_or_default();
        while let Some(chunk) = reply.chunk().await.map_err(unreachable)? {
            response.body_mut().extend(chunk);
            let size = announced.max(response.body().len() as u64);
            if size > limit {
                return Err(Error::TooLarge(size));
            }
        }
        Ok(response)
    }
}

fn unreachable(error: reqwest::Error) -> Error {
    // A download's URL is signed, so it stays out of the message.
    let cause = anyhow::Error::from(error.without_url());
    Error::Offline(format!("IMA cannot be reached ({}); check the network", cause.root_cause()))
}
