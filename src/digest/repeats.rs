//! Telling when two headlines are one story.
//!
//! Merging two stories loses one, which is worse than showing one twice. So one headline has to
//! hold every word of the other: "raises" for "cuts", or 上 for 下, keeps them apart.

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

/// Words in which two reports of one story often differ.
const FILLER: &str = "a an the of to in on for and is are has its with by new now s officially \
                      release releases released launch launches launched announces announced \
                      unveils unveiled 的 了";
const CHINESE_FILLER: [&str; 7] = ["正式", "发布", "推出", "宣布", "重磅", "快讯", "突发"];
/// Adding one of these makes another story.
const NEGATION: &str = "not no t never denies denied 不 未 无 非 否 辟";

pub struct Headline {
    /// Of the figures and negations, which have to be the same: `v1.2` is not `v1.3`.
    essence: u64,
    words: Vec<u64>,
    /// A bit for each word, which rules most pairs out at a glance.
    bits: u64,
}

impl Headline {
    pub fn of(title: &str) -> Self {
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
                || is_story && is_in(NEGATION, word)
            {
                essence.push(hash(word.trim_start_matches('v')));
            }
            if is_story && !is_in(FILLER, word) {
                words.push(hash(word.trim_start_matches('v')));
            }
        }
        for list in [&mut essence, &mut words] {
            list.sort_unstable();
            list.dedup();
        }
        let bits = words.iter().fold(0, |bits, word| bits | 1 << (word % 64));
        Self { essence: essence.into_iter().fold(0, u64::wrapping_add), words, bits }
    }

    fn is_like(&self, other: &Self) -> bool {
        let (short, long) =
            if self.words.len() <= other.words.len() { (self, other) } else { (other, self) };
        short.bits & !long.bits == 0
            && short.words.len() >= 2
            && short.words.len() * 5 >= long.words.len() * 3
            && short.words.iter().all(|word| long.words.binary_search(word).is_ok())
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

/// Words, versions such as `1.2.3`, and single Chinese characters.
fn split(mut text: &str) -> impl Iterator<Item = &str> {
    let is_spelled = |c: char| c.is_alphanumeric() && c < '\u{2e80}';
    std::iter::from_fn(move || {
        text = text.trim_start_matches(|c: char| !c.is_alphanumeric());
        let end = match text.chars().next()? {
            first if is_spelled(first) => {
                text.find(|c| !is_spelled(c) && c != '.').unwrap_or(text.len())
            }
            first => first.len_utf8(),
        };
        let word;
        (word, text) = text.split_at(end);
        Some(word.trim_end_matches('.'))
    })
}

/// Stories by their links and headlines, each with a value of the caller's.
pub struct Stories<T> {
    by_link: HashMap<String, T>,
    by_essence: HashMap<u64, Vec<(Headline, T)>>,
}

impl<T: Copy> Stories<T> {
    pub fn new() -> Self {
        Self { by_link: HashMap::new(), by_essence: HashMap::new() }
    }

    pub fn with_link(&self, link: &str) -> Option<T> {
        self.by_link.get(link).copied()
    }

    pub fn find(&self, link: &str, headline: &Headline) -> Option<T> {
        self.with_link(link).or_else(|| {
            let known = self.by_essence.get(&headline.essence)?;
            known.iter().find(|(known, _)| known.is_like(headline)).map(|&(_, value)| value)
        })
    }

    pub fn add_link(&mut self, link: String, value: T) {
        self.by_link.insert(link, value);
    }

    pub fn add_headline(&mut self, headline: Headline, value: T) {
        self.by_essence.entry(headline.essence).or_default().push((headline, value));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn are_one(one: &str, other: &str) -> bool {
        let mut stories = Stories::new();
        stories.add_headline(Headline::of(one), ());
        stories.find("", &Headline::of(other)).is_some()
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
        assert!(!are_one("Acme will buy Widget Labs", "Acme will not buy Widget Labs"));
    }
}
