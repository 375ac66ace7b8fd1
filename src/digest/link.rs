//! Links: finding them in text, and telling when two lead to one page.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;
use url::Url;

const LONGEST: usize = 1500;
const TRACKING: &str = "fbclid gclid dclid msclkid yclid igshid mc_cid mc_eid ref_src spm \
                        spm_id_from vd_source share_token share_source isappinstalled";
/// Elsewhere these names may pick the page.
const WEIXIN_TRACKING: &str =
    "from scene srcid mpshare sharer_shareinfo sharer_shareinfo_first clicktime enterid";
/// As a part of a path, or the first of a host's name.
const LOGIN: &str = "login logon signin sign-in sign_in servicelogin sso auth authorize passport \
                     accounts captcha consent";

/// A web address without its tracking parameters, or `None` if it is none.
pub fn parse(typed: &str, base: Option<&Url>) -> Option<Url> {
    let typed = Some(typed.trim()).filter(|typed| !typed.is_empty())?;
    let mut url = Url::options().base_url(base).parse(typed).ok()?;
    if !matches!(url.scheme(), "http" | "https") || url.as_str().len() > LONGEST {
        return None;
    }
    // `https://gov.cn@example.org` is made to be misread, and a feed's password is not for others.
    url.set_username("").and(url.set_password(None)).ok()?;
    let more = if url.host_str() == Some("mp.weixin.qq.com") { WEIXIN_TRACKING } else { "" };
    let is_kept = |pair: &&str| {
        let name = pair.split('=').next().unwrap_or_default().to_ascii_lowercase();
        let mut tracking = TRACKING.split_whitespace().chain(more.split_whitespace());
        !name.is_empty() && !name.starts_with("utm_") && !tracking.any(|known| known == name)
    };
    let query =
        url.query().unwrap_or_default().split('&').filter(is_kept).collect::<Vec<_>>().join("&");
    url.set_query(Some(query.as_str()).filter(|query| !query.is_empty()));
    Some(url)
}

/// The link to publish, which is on the host that it is graded by. Within one site the first
/// address stays, since a redirect there is often to a login or a captcha.
pub fn destination(link: &Url, reached: &Url) -> Url {
    match reached.host() == link.host() {
        true => link.clone(),
        false => parse(reached.as_str(), None).unwrap_or_else(|| reached.clone()),
    }
}

/// Whether a redirect ended at a login or a front page, which shows nothing about the link's page.
pub fn is_turned_away(link: &Url, reached: &Url) -> bool {
    let is_login = |url: &Url| {
        let mut parts = url.path().split('/').chain(url.host_str());
        parts.any(|part| {
            let stem = part.split('.').next().unwrap_or_default();
            LOGIN.split_whitespace().any(|known| known.eq_ignore_ascii_case(stem))
        })
    };
    let is_front = |url: &Url| {
        url.path() == "/" && parse(url.as_str(), None).is_some_and(|url| url.query().is_none())
    };
    is_login(reached) && !is_login(link) || is_front(reached) && !is_front(link)
}

/// The same for the usual spellings of one page's address. A changelog's entries differ only in
/// their fragments, which is why one with a digit in it counts.
pub fn key(url: &Url) -> String {
    let host = url.authority().trim_start_matches("www.");
    let mut query: Vec<_> = url.query().unwrap_or_default().split('&').collect();
    query.sort_unstable();
    let fragment =
        url.fragment().filter(|it| it.contains(|c: char| c.is_ascii_digit() || c == '/'));
    let path = url.path().trim_end_matches('/');
    format!("{host}{path}?{}#{}", query.join("&"), fragment.unwrap_or_default())
}

/// Safe between the brackets of a Markdown link, and in a chat.
pub fn printable(url: &Url) -> String {
    let (origin, rest) = url.as_str().split_at(url[..url::Position::BeforePath].len());
    let escaped = rest.chars().map(|c| match c {
        '(' | ')' | '[' | ']' | '\\' | '`' | '|' | '*' => format!("%{:02X}", c as u8),
        c => c.to_string(),
    });
    origin.to_owned() + &escaped.collect::<String>()
}

/// Where the addresses are in running text. Chinese follows one without a space, so Han characters
/// belong to it only as a whole part of its path or query.
pub fn find(text: &str) -> impl Iterator<Item = Range<usize>> {
    static ADDRESS: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?i-u:https?)://(?:[/=]\p{Han}+|[!#-;=?-Z_a-z~])+").expect("a valid pattern")
    });
    ADDRESS.find_iter(text).filter(|found| found.len() <= 2 * LONGEST).map(|found| {
        let mut address = found.as_str();
        while address.ends_with(['.', ',', ';', ':', '!', '?', '\'', '*'])
            || address.ends_with(')') && address.matches(')').count() > address.matches('(').count()
        {
            address = &address[..address.len() - 1];
        }
        found.start()..found.start() + address.len()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_ends_where_the_sentence_goes_on() {
        for (text, address) in [
            ("（见 https://a.example/x?id=1）。", "https://a.example/x?id=1"),
            ("据https://a.example/x报道", "https://a.example/x"),
            ("https://a.example/item/人工智能，", "https://a.example/item/人工智能"),
            ("(see https://a.example/Rust_(language)).", "https://a.example/Rust_(language)"),
        ] {
            assert_eq!(find(text).map(|at| &text[at]).collect::<Vec<_>>(), [address]);
        }
    }

    #[test]
    fn tracking_makes_no_other_page_and_an_id_does() {
        let key = |typed| key(&parse(typed, None).unwrap());
        assert_eq!(
            key("http://www.a.example/x/?utm_source=b&id=1#top"),
            key("https://a.example/x?id=1")
        );
        assert_ne!(key("https://a.example/x?id=1"), key("https://a.example/x?id=2"));
        assert_ne!(key("https://a.example/log#v1.2"), key("https://a.example/log#v1.3"));
        assert_eq!(parse("javascript:alert(1)", None), None);
    }

    #[test]
    fn a_login_or_a_front_page_is_not_the_page_that_was_asked_for() {
        for (link, reached, expected) in [
            ("https://a.example/x", "https://b.example/user/Login.aspx?next=x", true),
            ("https://a.example/x", "https://passport.a.example/v2", true),
            ("https://a.example/x", "https://a.example/?utm_source=x", true),
            ("https://a.example/x", "https://b.example/?p=7", false),
            ("https://a.example/x", "https://b.example/login-failures", false),
            ("http://a.example/", "https://www.a.example/", false),
        ] {
            let turned = is_turned_away(&link.parse().unwrap(), &reached.parse().unwrap());
            assert_eq!(turned, expected, "{reached}");
        }
    }
}
