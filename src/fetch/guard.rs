//! Keeps a stranger's link from leading to this machine or its network.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use reqwest::dns::{Name, Resolve, Resolving};
use url::{Host, Url};

use super::Error;

/// DNS, which a test replaces.
#[async_trait]
pub trait Resolver: Send + Sync {
    async fn addresses(&self, host: &str) -> std::io::Result<Vec<IpAddr>>;
}

pub struct SystemResolver;

#[async_trait]
impl Resolver for SystemResolver {
    async fn addresses(&self, host: &str) -> std::io::Result<Vec<IpAddr>> {
        Ok(tokio::net::lookup_host((host, 0)).await?.map(|address| address.ip()).collect())
    }
}

#[derive(Clone)]
pub struct Guard {
    allowed: Arc<[String]>,
    resolver: Arc<dyn Resolver>,
    /// The addresses that passed. Connections go to these, so a second answer changes nothing.
    vetted: Arc<Mutex<HashMap<String, Vec<IpAddr>>>>,
}

impl Guard {
    pub fn new(allowed: Vec<String>, resolver: Arc<dyn Resolver>) -> Self {
        Self { allowed: allowed.into(), resolver, vetted: Arc::default() }
    }

    pub fn allows(&self, url: &Url) -> bool {
        self.allowed.iter().any(|host| Some(host.as_str()) == url.host_str())
    }

    /// To be called before each request, a redirected one too.
    pub async fn vet(&self, url: &Url) -> Result<(), Error> {
        let is_safe = match url.host().filter(|_| matches!(url.scheme(), "http" | "https")) {
            None => false,
            Some(_) if self.allows(url) => true,
            Some(_) if looks_private(url) => false,
            Some(Host::Ipv4(_) | Host::Ipv6(_)) => true,
            Some(Host::Domain(name)) if self.vetted.lock().contains_key(name) => true,
            Some(Host::Domain(name)) => {
                let found = self.resolver.addresses(name).await.unwrap_or_default();
                if found.is_empty() {
                    return Err(Error::NoSuchHost);
                }
                let is_safe =
                    found.iter().all(|&address| is_public(address) || is_stand_in(address));
                if is_safe {
                    self.vetted.lock().insert(name.to_owned(), found);
                }
                is_safe
            }
        };
        if is_safe { Ok(()) } else { Err(Error::Private) }
    }
}

impl Resolve for Guard {
    /// A name that has not been vetted is an allowed host's, or the proxy's.
    fn resolve(&self, name: Name) -> Resolving {
        let (vetted, resolver) =
            (self.vetted.lock().get(name.as_str()).cloned(), self.resolver.clone());
        Box::pin(async move {
            let addresses = match vetted {
                Some(addresses) => addresses,
                None => resolver.addresses(name.as_str()).await?,
            };
            Ok(Box::new(addresses.into_iter().map(|address| SocketAddr::new(address, 0))) as _)
        })
    }
}

/// By its spelling alone.
pub fn looks_private(url: &Url) -> bool {
    url.host().is_none_or(|host| match host {
        Host::Ipv4(address) => !is_public(address.into()),
        Host::Ipv6(address) => !is_public(address.into()),
        Host::Domain(name) => is_local_name(name),
    })
}

/// A proxy might look these up differently than this machine does.
fn is_local_name(name: &str) -> bool {
    name.trim_end_matches('.').rsplit_once('.').is_none_or(|(_, last)| {
        ["localhost", "local", "internal", "intranet", "lan", "home", "localdomain", "arpa"]
            .contains(&last)
    })
}

/// VPN tools such as Clash answer every name with an address from 198.18.0.0/15.
fn is_stand_in(address: IpAddr) -> bool {
    matches!(address, IpAddr::V4(address) if matches!(address.octets(), [198, 18 | 19, ..]))
}

fn is_public(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(address) => !matches!(
            address.octets(),
            [0 | 10 | 127 | 224.., ..]
                | [100, 64..=127, ..]
                | [169, 254, ..]
                | [172, 16..=31, ..]
                | [192, 168, ..]
                | [192, 0, 0, _]
                | [198, 18 | 19, ..]
                // Azure's service address for its own machines.
                | [168, 63, 129, 16]
        ),
        IpAddr::V6(address) => is_public_v6(address),
    }
}

fn is_public_v6(address: Ipv6Addr) -> bool {
    let carried = |high: u16, low: u16| Ipv4Addr::from(u32::from(high) << 16 | u32::from(low));
    match address.segments() {
        // NAT64 and 6to4 lead to the IPv4 address inside, and Teredo hides one.
        [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => {
            is_public(carried(high, low).into())
        }
        [0x2001, 0, ..] => false,
        [first, ..] => (0x2000..0x4000).contains(&first),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Reads the answer from the name: `10-0-0-1.example`.
    struct Spelled;

    #[async_trait]
    impl Resolver for Spelled {
        async fn addresses(&self, host: &str) -> std::io::Result<Vec<IpAddr>> {
            Ok(host.split('.').filter_map(|label| label.replace('-', ".").parse().ok()).collect())
        }
    }

    async fn passes(link: &str) -> bool {
        let guard = Guard::new(vec!["192.168.1.5".into()], Arc::new(Spelled));
        guard.vet(&link.parse().unwrap()).await.is_ok()
    }

    #[tokio::test]
    async fn every_spelling_of_a_private_address_is_refused() {
        let hosts = "127.0.0.1 2130706433 0x7f.1 0 10.1.2.3 172.31.0.1 192.168.1.6 169.254.169.254 \
                     100.100.100.200 198.18.0.1 [::1] [::] [::ffff:10.0.0.1] [fd00::1] [fe80::1] \
                     [64:ff9b::7f00:1] [2002:a00:1::] localhost LOCALHOST. a.localhost router \
                     a.internal 10-0-0-1.example 93-184-216-34.10-0-0-1.example \
                     192.168.1.5@10.0.0.1";
        for host in hosts.split_whitespace() {
            assert!(!passes(&format!("http://{host}/")).await, "{host}");
        }
        assert!(!passes("file:///etc/passwd").await && !passes("ftp://192.168.1.5/").await);
    }

    #[tokio::test]
    async fn public_and_allowed_hosts_pass() {
        for host in ["93.184.216.34", "[2606:2800::1]", "93-184-216-34.example", "192.168.1.5:81"] {
            assert!(passes(&format!("https://{host}/")).await, "{host}");
        }
    }

    #[tokio::test]
    async fn a_connection_goes_to_the_address_that_was_vetted() {
        struct Fickle(Mutex<Vec<IpAddr>>);
        #[async_trait]
        impl Resolver for Fickle {
            async fn addresses(&self, _: &str) -> std::io::Result<Vec<IpAddr>> {
                Ok(self.0.lock().pop().into_iter().collect())
            }
        }
        let answers = ["127.0.0.1", "93.184.216.34"].map(|address| address.parse().unwrap());
        let guard = Guard::new(Vec::new(), Arc::new(Fickle(Mutex::new(answers.into()))));
        guard.vet(&"http://a.example/".parse().unwrap()).await.unwrap();
        let used = guard.resolve("a.example".parse().unwrap()).await.unwrap();
        assert_eq!(used.map(|address| address.ip()).collect::<Vec<_>>(), [answers[1]]);
    }
}
