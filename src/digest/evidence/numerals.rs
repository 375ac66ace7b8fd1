//! Numbers in words, which would otherwise slip past a check of the digits.

use std::sync::LazyLock;

use regex::{Captures, Regex};

const SMALL: &str = "one two three four five six seven eight nine ten eleven twelve thirteen \
                     fourteen fifteen sixteen seventeen eighteen nineteen";
const TENS: &str = "twenty thirty forty fifty sixty seventy eighty ninety";
/// After a single Chinese numeral, these show that it counts something.
const MEASURES: &str = "倍成个家人名位款项年月日天次台条种元岁";

/// Rewrites the numbers of a text in lower case as digits.
pub fn to_digits(text: &str) -> String {
    static NUMBER: LazyLock<Regex> = LazyLock::new(|| {
        let word = format!("(?:{})", format!("{SMALL} {TENS} hundred").replace(' ', "|"));
        let pattern = format!(
            r"(?<digits>[0-9] ?[多余]?[十百千万亿]+)|(?<share>百分之)?(?<chinese>[零〇一二两三四五六七八九十][零〇一二两三四五六七八九十百千万亿]*)(?<measure>[{MEASURES}])?|(?-u:\b)(?<english>{word}(?:[ -]{word})*)(?-u:\b)(?<scale> (?:thousand|[mb]illion|percent))?"
        );
        Regex::new(&pattern).expect("a valid pattern")
    });
    NUMBER
        .replace_all(text, |found: &Captures| rewrite(found).unwrap_or_else(|| found[0].to_owned()))
        .into_owned()
}

fn rewrite(found: &Captures) -> Option<String> {
    let part = |name| found.name(name).map_or("", |part| part.as_str());
    let (numerals, share, measure) = (part("chinese"), part("share"), part("measure"));
    match (numerals, part("english")) {
        // These are articles and pronouns more often than figures.
        ("", "") => None,
        ("", "one") if part("scale").is_empty() => None,
        ("", words) => Some(format!("{}{}", english(words), part("scale"))),
        ("一", _) if share.is_empty() && !matches!(measure, "倍" | "成" | "月") => None,
        _ if numerals.chars().count() == 1 && share.is_empty() && measure.is_empty() => None,
        _ if measure == "成" => Some(format!("{}0%", chinese(numerals)?)),
        _ => Some(format!("{share}{}{measure}", chinese(numerals)?)),
    }
}

fn english(words: &str) -> u64 {
    let place =
        |list: &str, word| list.split(' ').position(|known| known == word).map(|at| at as u64);
    words.split([' ', '-']).fold(0, |sum: u64, word| {
        match (place(SMALL, word), place(TENS, word)) {
            (Some(at), _) => sum.saturating_add(at + 1),
            (_, Some(at)) => sum.saturating_add((at + 2) * 10),
            _ => sum.max(1).saturating_mul(100),
        }
    })
}

pub fn zeros_of(numeral: char) -> Option<u32> {
    [('十', 1), ('百', 2), ('千', 3), ('万', 4), ('亿', 8)]
        .into_iter()
        .find_map(|(known, zeros)| (known == numeral).then_some(zeros))
}

/// Reads both 三百五十万 and, digit by digit, 二〇二六.
fn chinese(numerals: &str) -> Option<u64> {
    let (mut total, mut digits) = (0_u64, 0_u64);
    for numeral in numerals.replace('两', "二").replace('〇', "零").chars() {
        if let Some(digit) = "零一二三四五六七八九".chars().position(|known| known == numeral)
        {
            digits = digits.checked_mul(10)?.checked_add(digit as u64)?;
            continue;
        }
        // A unit multiplies all that is smaller than itself.
        let unit = 10_u64.pow(zeros_of(numeral)?);
        let smaller = (total % unit).checked_add(std::mem::take(&mut digits))?;
        total = (total - total % unit).checked_add(smaller.max(1).checked_mul(unit)?)?;
    }
    total.checked_add(digits)
}
