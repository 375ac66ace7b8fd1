//! Fetching. An address can carry data out, or reach a service that trusts this machine.

use std::net::{Ipv4Addr, Ipv6Addr};

use url::{Host, Url};

use super::{Judgement, Policy};
use crate::home::Rule;

const LOCAL_DOMAINS: [&str; 8] =
    ["localhost", "local", "localdomain", "internal", "intranet", "lan", "home", "arpa"];

impl Policy {
    pub(super) fn judge_fetch(&self, address: &str) -> Judgement {
        let url = Url::parse(address).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let Some((url, host)) = url.as_ref().and_then(|url| Some((url, url.host()?))) else {
            return Judgement::Deny("only http:// and https:// addresses can be fetched".into());
        };
        // Parsers disagree about which host these name.
        let is_unclear = address.contains(|c: char| c == '\\' || c.is_control())
            || !url.username().is_empty()
            || url.password().is_some();
        let (name, is_public) = (host.to_string(), is_public(&host));
        let covers = |rule: &Rule| match rule {
            Rule::Fetch { host, port }
                if port.is_none() || *port == url.port_or_known_default() =>
            {
                match host.strip_prefix('*') {
                    Some("") => is_public,
                    Some(domain) => name.ends_with(domain),
                    None => name == *host,
                }
            }
            _ => false,
        };
        let is_harmless = is_public && !self.sees_local_data();
        Judgement::allow_if(!is_unclear && (is_harmless || self.rules.iter().any(covers)))
    }
}

/// By its spelling alone. The agent looks a name up itself, and may get another answer than we.
fn is_public(host: &Host<&str>) -> bool {
    match host {
        Host::Domain(name) => {
            let top = name.trim_end_matches('.').rsplit_once('.');
            top.is_some_and(|(_, top)| !LOCAL_DOMAINS.contains(&top))
        }
        Host::Ipv4(address) => is_public_v4(*address),
        Host::Ipv6(address) => is_public_v6(*address),
    }
}

fn is_public_v4(address: Ipv4Addr) -> bool {
    // In order: this network, carriers' and VPNs', protocols', benchmarks', multicast and reserved.
    let is_special = matches!(
        address.octets(),
        [0, ..] | [100, 64..128, ..] | [192, 0, 0, _] | [198, 18..20, ..] | [224..=255, ..]
    );
    !(is_special || address.is_loopback() || address.is_private() || address.is_link_local())
}

/// Global unicast, less the range that wraps an IPv4 address.
fn is_public_v6(address: Ipv6Addr) -> bool {
    matches!(address.segments()[0], 0x2000..=0x2001 | 0x2003..=0x3fff)
}
