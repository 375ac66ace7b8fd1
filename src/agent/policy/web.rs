//! Fetching. An address can carry data out, or reach a service that trusts this machine.

use url::Url;

use super::{Judgement, Policy};
use crate::fetch::looks_private;
use crate::home::Rule;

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
        // An agent looks a name up itself, and may get another answer than we would.
        let (name, is_public) = (host.to_string(), !looks_private(url));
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
