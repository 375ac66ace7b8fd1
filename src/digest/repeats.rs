//! Telling when two headlines are one story.
//!
//! Merging two stories loses one, which is worse than showing one twice. So one headline has to
//! hold every word of the other: "raises" for "cuts", or 上 for 下, keeps them apart. And a
//! source does not report one story twice, so its own items are one only if link and title are.

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use super::evidence::numerals::is_numeral;
use super::evidence::sentences::is_spelled;

/// Words in which two reports of one story often differ.
const FILLER: &str = "a an the of to in on for and is are has its with by new now s officially \
                      release releases released launch launches launched announces announced \
                      unveils unveiled 的 了";
const CHINESE_FILLER: [&str; 7] = ["正式", "发布", "推出", "宣布", "重磅", "快讯", "突发"];
/// Adding one of these makes another story.
const NEGATION: &str = "not no t never denies denied 不 未 无 非 否 辟";

struct Headline {
    /// Of the figures and negations, which have to be the same: `v1.2` is not `v1.3`.
    essence: u64,
    words: Vec<u64>,
    /// If so, the order of its words does not say who did what to whom.
    is_passive: bool,
    /// A bit for each word, which rules most pairs out at a glance.
    bits: u64,
}

impl Headline {
    fn of(title: &str) -> Self {
        let hash = |word: &str| BuildHasherDefault::<DefaultHasher>::new().hash_one(word);
        let is_in = |list: &str, word: &str| list.split(' ').any(|known| known == word);
        let title =
            CHINESE_FILLER.iter().fold(title.to_lowercase(), |title, it| title.replace(it, " "));
        let (story, site) = without_site(&title);
        let (mut essence, mut words) = (Vec::new(), Vec::new());
        for (word, is_story) in
            split(story).map(|it| (it, true)).chain(split(site).map(|it| (it, false)))
        {
            if word.contains(|c: char| c.is_ascii_digit())
                && (is_story || word.contains('.') || word.bytes().all(|b| b.is_ascii_digit()))
                || is_story && (is_in(NEGATION, word) || word.starts_with(is_numeral))
            {
                essence.push(hash(word.trim_start_matches('v')));
            }
            if is_story && !is_in(FILLER, word) {
                words.push(hash(word.trim_start_matches('v')));
            }
        }
        essence.sort_unstable();
        essence.dedup();
        let is_passive = split(story).any(|word| is_in("by 被", word));
        let bits = words.iter().fold(0, |bits, word| bits | 1 << (word % 64));
        Self { essence: essence.into_iter().fold(0, u64::wrapping_add), words, is_passive, bits }
    }

    fn is_like(&self, other: &Self) -> bool {
        let (short, long) =
            if self.words.len() <= other.words.len() { (self, other) } else { (other, self) };
        let mut rest = long.words.iter();
        short.bits & !long.bits == 0
            && short.words.len() >= 2
            && short.words.len() * 5 >= long.words.len() * 3
            && short.words.iter().all(|word| match short.is_passive == long.is_passive {
                true => rest.any(|other| other == word),
                false => long.words.contains(word),
            })
    }
}

/// Parts a headline from the name of its site, as in `… | Reuters` or `…_新华网`.
fn without_site(title: &str) -> (&str, &str) {
    let at =
        [" - ", " | ", " – ", " — ", "｜", "_"].iter().filter_map(|mark| title.rfind(mark)).max();
    at.map(|at| title.split_at(at))
        .filter(|(story, site)| story.len() >= 2 * site.len())
        .unwrap_or((title, ""))
}

/// Words, versions such as `1.2.3`, numbers such as 十一, and single Chinese characters.
fn split(mut text: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        text = text.trim_start_matches(|c: char| !c.is_alphanumeric());
        let end = match text.chars().next()? {
            first if is_spelled(first) => {
                text.find(|c| !is_spelled(c) && c != '.').unwrap_or(text.len())
            }
            first if is_numeral(first) => text.find(|c| !is_numeral(c)).unwrap_or(text.len()),
            first => first.len_utf8(),
        };
        let word;
        (word, text) = text.split_at(end);
        Some(word.trim_end_matches('.'))
    })
}

/// A title as one source gave it.
pub struct Telling {
    source: String,
    title: String,
    headline: Headline,
}

impl Telling {
    pub fn new(source: &str, title: &str) -> Self {
        Self {
            source: source.to_owned(),
            title: title.to_lowercase(),
            headline: Headline::of(title),
        }
    }

    /// Whether the titles agree, for two that lead to one page.
    pub fn is_like(&self, other: &Self) -> bool {
        self.title == other.title
            || self.source != other.source
                && self.headline.essence == other.headline.essence
                && self.headline.is_like(&other.headline)
    }
}

/// Stories by their links and headlines, each with a value of the caller's.
pub struct Stories<T> {
    tellings: Vec<(Telling, T)>,
    by_link: HashMap<String, Vec<usize>>,
    by_essence: HashMap<u64, Vec<usize>>,
}

impl<T: Copy> Stories<T> {
    pub fn new() -> Self {
        Self { tellings: Vec::new(), by_link: HashMap::new(), by_essence: HashMap::new() }
    }

    pub fn with_link(&self, link: &str) -> Vec<&(Telling, T)> {
        self.by_link.get(link).into_iter().flatten().map(|&at| &self.tellings[at]).collect()
    }

    pub fn find(&self, link: &str, telling: &Telling) -> Option<T> {
        let is_own = |known: &Telling| known.source == telling.source;
        let linked = self.with_link(link);
        if let Some(same) = linked.iter().find(|it| is_own(&it.0) && it.0.is_like(telling)) {
            return Some(same.1);
        }
        let akin = self.by_essence.get(&telling.headline.essence).into_iter().flatten();
        let akin = akin.map(|&at| &self.tellings[at]);
        let like: Vec<_> = akin.filter(|it| it.0.headline.is_like(&telling.headline)).collect();
        // A link or a headline that this source has used for another item names no one story.
        let mut matches =
            [linked, like].into_iter().filter(|all| !all.iter().any(|it| is_own(&it.0)));
        matches.find_map(|all| all.first().map(|it| it.1))
    }

    pub fn add(&mut self, links: Vec<String>, telling: Telling, value: T) {
        let at = self.tellings.len();
        for link in links {
            self.by_link.entry(link).or_default().push(at);
        }
        self.by_essence.entry(telling.headline.essence).or_default().push(at);
        self.tellings.push((telling, value));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn are_one(one: &str, other: &str) -> bool {
        let mut stories = Stories::new();
        stories.add(Vec::new(), Telling::new("a", one), ());
        stories.find("", &Telling::new("b", other)).is_some()
    }

    #[test]
    fn one_story_in_other_words_is_merged() {
        assert!(are_one("Acme releases Widget v1.2", "Widget 1.2 launched by Acme | Tech"));
        assert!(are_one("央行宣布降准0.5个百分点_新华网", "重磅！央行：全面降准0.5个百分点"));
    }

    #[test]
    fn stories_that_differ_in_one_detail_stay_apart() {
        assert!(!are_one("Widget v1.2 is out", "Widget v1.3 is out"));
        assert!(!are_one(
            "Release notes for the Widget - v1.2",
            "Release notes for the Widget - v1.3"
        ));
        assert!(!are_one("Acme raises cloud prices in Europe", "Acme cuts cloud prices in Europe"));
        assert!(!are_one("国内成品油价格今日起上调", "国内成品油价格今日起下调"));
        assert!(!are_one("工信部发布第一批试点城市名单", "工信部发布第十一批试点城市名单"));
        assert!(!are_one("Musk sues OpenAI", "OpenAI sues Musk"));
        assert!(!are_one("Acme will buy Widget Labs", "Acme will not buy Widget Labs"));
    }
}
