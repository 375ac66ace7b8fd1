//! How every HTTP client is set up.

use std::time::Duration;

use anyhow::{Result, ensure};
use url::{Host, Url};

/// A client for `url` and addresses like it. Build it on first use, since loading certificates
/// would slow every command.
pub fn client(url: &Url) -> reqwest::ClientBuilder {
    // rustls would rather have aws-lc, which needs more than a C compiler on some systems.
    #[allow(deprecated)]
    let provider = rustls::crypto::ring::default_provider();
    _ = provider.install_default();
    let builder = reqwest::Client::builder()
        .user_agent(concat!("kbmail/", env!("CARGO_PKG_VERSION")))
        // A redirect would carry our key's header to wherever it leads.
        .redirect(reqwest::redirect::Policy::none())
        .connect_timeout(Duration::from_secs(10));
    if is_local(url) { builder.no_proxy().tls_certs_only([]) } else { builder }
}

/// Plain HTTP that never leaves this machine.
pub fn is_local(url: &Url) -> bool {
    is_loopback(url) && url.scheme() == "http"
}

pub fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        host => host == Some(Host::Domain("localhost")),
    }
}

/// The key in this variable, which is to be sent to `url`.
pub fn key_for(url: &Url, variable: &str) -> Result<String> {
    let key = std::env::var(variable).unwrap_or_default().trim().to_owned();
    ensure!(
        key.bytes().all(|byte| byte.is_ascii_graphic()),
        "{variable} does not hold a key; set it again"
    );
    ensure!(
        key.is_empty() || is_confidential(url),
        "the key in {variable} would cross the network unencrypted; give an https:// address, or \
         key_env = \"\" if that server needs no key"
    );
    Ok(key)
}

/// Whether a secret sent there stays out of the network's sight.
pub fn is_confidential(url: &Url) -> bool {
    url.scheme() == "https" || is_local(url)
}
