//! The figures, dates and quotations in a text, and whether another text has them.

use std::collections::HashSet;
use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::{numerals, sentences};

const MONTHS: [&str; 12] =
    ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];

/// Something that can be looked for on a page.
#[derive(Debug, PartialEq)]
pub struct Fact {
    pub written: String,
    /// Every spelling of it has the same key: `3万` and `30,000`, or `June 30` and `6月30日`.
    key: Key,
}

#[derive(Debug, PartialEq)]
enum Key {
    Figure(String),
    /// Its letters and digits.
    Quotation(String),
}

impl Fact {
    pub fn quotation(text: &str) -> impl Iterator<Item = Self> {
        // What an ellipsis stands for need not be known.
        let parts = text.split('…').flat_map(|part| part.split("..."));
        let parts =
            parts.map(|part| (part.trim(), letters(part))).filter(|(_, key)| !key.is_empty());
        parts.map(|(part, key)| Self { written: format!("\"{part}\""), key: Key::Quotation(key) })
    }

    pub fn all_in(text: &str) -> Vec<Self> {
        static QUOTED: LazyLock<Regex> =
            LazyLock::new(|| pattern(r#""[^"]+"|“[^”]+”|「[^」]+」|『[^』]+』"#));
        let mut facts = Vec::new();
        figures(text, |written, key| {
            facts.push(Self { written: written.trim().to_owned(), key: Key::Figure(key) });
        });
        let marks = ['"', '“', '”', '「', '」', '『', '』'];
        facts.extend(
            QUOTED.find_iter(text).flat_map(|it| Self::quotation(it.as_str().trim_matches(marks))),
        );
        let single = sentences::single_quoted(text).into_iter();
        facts.extend(single.flat_map(|at| Self::quotation(&text[at])));
        facts
    }
}

/// A text in which facts are looked up.
pub struct Record {
    figures: HashSet<String>,
    letters: String,
}

impl Record {
    pub fn of(text: &str) -> Self {
        let mut keys = HashSet::new();
        figures(text, |_, key| {
            // A claim may give a date's month alone.
            keys.extend(key.split_once('/').map(|(month, _)| format!("{month}/")));
            keys.insert(key);
        });
        Self { figures: keys, letters: letters(text) }
    }

    pub fn has(&self, fact: &Fact) -> bool {
        match &fact.key {
            Key::Figure(key) => self.figures.contains(key),
            Key::Quotation(letters) => self.letters.contains(letters),
        }
    }
}

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("a valid pattern")
}

fn letters(text: &str) -> String {
    text.chars().filter(|c| c.is_alphanumeric()).map(narrow).flat_map(char::to_lowercase).collect()
}

fn narrow(c: char) -> char {
    match c {
        '０'..='９' | '％' | '．' => char::from_u32(c as u32 - 0xfee0).unwrap_or(c),
        c => c,
    }
}

/// Gives `found` each figure as it is written, with its key.
fn figures(text: &str, mut found: impl FnMut(&str, String)) {
    static FIGURE: LazyLock<Regex> = LazyLock::new(|| {
        let month = r"(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)";
        pattern(&format!(
            r"(?x)
              (?<y1>[12][0-9]{{3}}) [-/.] (?<m1>[01]?[0-9]) [-/.] (?<d1>[0-3]?[0-9])
            | (?<m2>[01]?[0-9]) \ ?月 (?:\ ? (?<d2>[0-3]?[0-9]) \ ?[日号])?
            | (?-u:\b) (?<d3>[0-3]?[0-9]) (?:st|nd|rd|th)? \ (?:of\ )? (?<m3>{month}) (?-u:\b)
            | (?-u:\b) (?<m4>{month}) \.?\  (?: (?<y4>[12][0-9]{{3}}) | (?<d4>[0-3]?[0-9]) (?:st|nd|rd|th)? ) (?-u:\b)
            | (?<version> (?-u:\b) v[0-9]+\.[0-9]+ (?:\.[0-9]+)* | [0-9]+ (?:\.[0-9]+){{2,}} )
            | (?-u:\b) (?<many> hundreds|thousands|millions|billions|trillions ) (?-u:\b)
            | (?-u:\b) (?: (?<times> doubl|tripl|quadrupl ) (?:ed|es|ing) | (?<half> halved ) ) (?<idiom> \ down )? (?-u:\b)
            | (?<twice> 翻了? (?:1倍|一番|[倍番]) )
            | (?<share>百分之)? (?<number> [0-9]{{1,3}} (?:,[0-9]{{3}})+ (?:\.[0-9]+)? | [0-9]+ (?:\.[0-9]+)? )
              (?: \ ?[多余]? (?<scale> [十百千]?[万亿]+ | [百千] | (?:thousand|million|billion|trillion|bn|mn|[kmb]) (?-u:\b) ) )?
              (?<percent> \ ?(?:%|percent|per\ cent|个百分点) )?"
        ))
    });
    let text = numerals::to_digits(&text.chars().map(narrow).collect::<String>().to_lowercase());
    for figure in FIGURE.captures_iter(&text) {
        let first =
            |names: &[&str]| names.iter().find_map(|name| figure.name(name)).map(|it| it.as_str());
        if let Some(word) =
            first(&["many", "times", "half"]).or(first(&["twice"]).and(Some("doubl")))
        {
            // To double down is to insist.
            if first(&["idiom"]).is_none() {
                found(&figure[0], word.to_owned());
            }
            continue;
        }
        if let Some(year) = first(&["y1", "y4"]) {
            found(year, year.to_owned());
        }
        let key = match (first(&["m1", "m2", "m3", "m4"]), first(&["version"])) {
            (Some(month), _) => {
                let named = MONTHS.iter().position(|name| month.starts_with(name)).map(|at| at + 1);
                let day = first(&["d1", "d2", "d3", "d4"]).unwrap_or_default();
                format!(
                    "{}/{}",
                    named.or(month.parse().ok()).unwrap_or(0),
                    day.trim_start_matches('0')
                )
            }
            (_, Some(version)) => version.trim_start_matches('v').to_owned(),
            _ => amount(&figure),
        };
        found(&figure[0], key);
    }
}

/// Scales by moving the decimal point, which is exact at any length.
fn amount(figure: &Captures) -> String {
    let zeros = match figure.name("scale").map_or("", |scale| scale.as_str()) {
        "k" | "thousand" => 3,
        "m" | "mn" | "million" => 6,
        "b" | "bn" | "billion" => 9,
        "trillion" => 12,
        chinese => chinese.chars().filter_map(numerals::zeros_of).sum(),
    } as usize;
    let number = figure["number"].replace(',', "");
    let (whole, fraction) = number.split_once('.').unwrap_or((&number, ""));
    let fraction = format!("{fraction:0<zeros$}");
    let (moved, fraction) = fraction.split_at(zeros);
    let whole = format!("{whole}{moved}");
    let number =
        format!("{:0>1}.{}", whole.trim_start_matches('0'), fraction.trim_end_matches('0'));
    let unit = if figure.name("share").or(figure.name("percent")).is_some() { "%" } else { "" };
    format!("{}{unit}", number.trim_end_matches('.'))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bears_out(page: &str, claim: &str) -> bool {
        let facts = Fact::all_in(claim);
        assert!(!facts.is_empty(), "{claim}");
        facts.iter().all(|fact| Record::of(page).has(fact))
    }

    #[test]
    fn a_fact_is_found_however_it_is_spelled() {
        for (page, claim) in [
            ("售出30,000台", "3万台"),
            ("raised $1.5 billion", "融资15亿美元"),
            ("增长１２．５％", "up 12.50 percent"),
            ("June 30, 2026", "2026年6月30日"),
            ("2026-06-30", "on 30 June, in June 2026"),
            ("三百五十万人", "3.5M people"),
            ("增长百分之二十", "twenty per cent"),
            ("Widget v1.2", "version 1.2"),
            ("100万用户", "用户突破百万"),
            ("$500,000", "half a million dollars"),
            ("估值过亿", "worth 100 million"),
            ("产量翻倍", "output doubled"),
            ("We won’t close Berlin", "He said 'we won't close Berlin'"),
            ("It’s   ready, at last", "He said “it's ready … last”"),
        ] {
            assert!(bears_out(page, claim), "{claim}");
        }
    }

    #[test]
    fn a_near_miss_is_a_miss() {
        for (page, claim) in [
            ("150 units", "15 units"),
            ("3.5 points", "5 points"),
            ("5 million", "5 billion"),
            ("3万", "三亿"),
            ("40 people", "40%"),
            ("June 3 and July 30", "June 30"),
            ("v1.10", "v1.1"),
            ("sales grew", "forty stores"),
            ("sales grew", "a billion dollars"),
            ("sales grew", "thousands of stores"),
            ("sales grew", "sales doubled"),
            ("销量增长", "融资千万美元"),
            ("销量增长", "估值过亿"),
            ("we may close Berlin", "He said ‘we will close Berlin’"),
            ("销量增长", "增长了五倍"),
            ("we may cut prices", "他说「we will cut prices」"),
        ] {
            assert!(!bears_out(page, claim), "{claim}");
        }
    }

    #[test]
    fn everyday_words_are_no_figures() {
        assert_eq!(
            Fact::all_in("One may say 这是一个十分重要的第三方问题，万一统一了呢，百度也一样"),
            []
        );
        assert_eq!(Fact::all_in("千万别通过百度找万科，万万不可"), []);
        assert_eq!(Fact::all_in("It's the users' view that Acme’s chief doubled down"), []);
    }
}
