//! Numbers in words, which would otherwise slip past a check of the digits.

use std::sync::LazyLock;

use regex::{Captures, Regex};

const SMALL: &str = "one two three four five six seven eight nine ten eleven twelve thirteen \
                     fourteen fifteen sixteen seventeen eighteen nineteen";
const TENS: &str = "twenty thirty forty fifty sixty seventy eighty ninety";
/// After a single Chinese numeral, these show that it counts something.
const MEASURES: &str = "倍成个家人名位款项年月日天次台条种元岁";
/// These begin with a unit and are numbers all the same, unlike 万一 and 万万.
const ROUND: [&str; 7] = ["百万", "千万", "百亿", "千亿", "万亿", "百万亿", "千万亿"];
/// Before these, 千万 means "by all means".
const URGED: [&str; 9] = ["别", "不", "要", "莫", "勿", "得", "记", "小心", "注意"];

pub fn is_numeral(c: char) -> bool {
    "零〇一二两三四五六七八九".contains(c) || zeros_of(c).is_some()
}

/// Rewrites the numbers of a text in lower case as digits.
pub fn to_digits(text: &str) -> String {
    static NUMBER: LazyLock<Regex> = LazyLock::new(|| {
        let word = format!("(?:{})", format!("{SMALL} {TENS} hundred").replace(' ', "|"));
        let pattern = format!(
            r"(?<digits>[0-9] ?[多余]?[十百千万亿]+)|(?<share>百分之)?(?<chinese>[零〇一二两三四五六七八九十][零〇一二两三四五六七八九十百千万亿]*)(?<measure>[{MEASURES}])?|(?-u:\b)(?<english>{word}(?:[ -]{word})*)(?-u:\b)(?<scale> (?:thousand|[mb]illion|percent))?|(?<unit>万一|[百千万亿]+)|(?-u:\b)(?<fraction>half |quarter of )?a (?<large>thousand|[mb]illion|trillion)(?-u:\b)"
        );
        Regex::new(&pattern).expect("a valid pattern")
    });
    NUMBER
        .replace_all(text, |found: &Captures| {
            rewrite(found, text).unwrap_or_else(|| found[0].to_owned())
        })
        .into_owned()
}

fn rewrite(found: &Captures, text: &str) -> Option<String> {
    let part = |name| found.name(name).map_or("", |part| part.as_str());
    if let Some(unit) = found.name("unit") {
        let counts = is_number(&text[..unit.start()], unit.as_str(), &text[unit.end()..]);
        return chinese(unit.as_str()).filter(|_| counts).map(|number| number.to_string());
    }
    if !part("large").is_empty() {
        let count = match part("fraction") {
            "" => "1",
            "half " => "0.5",
            _ => "0.25",
        };
        return Some(format!("{count} {}", part("large")));
    }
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

/// A unit with no numeral before it also begins names and idioms, such as 百度 and 万科.
fn is_number(before: &str, unit: &str, after: &str) -> bool {
    if unit.chars().count() > 1 {
        let is_urging = unit == "千万" && URGED.iter().any(|word| after.starts_with(*word));
        return ROUND.contains(&unit) && !is_urging;
    }
    let is_counted = after.starts_with(|c| "倍个人名位款项次台条元".contains(c));
    let is_reached = before.ends_with(|c| "过破超近上逾达数几之".contains(c));
    let is_name =
        after.starts_with(|c: char| c.is_alphabetic() && !"家年天种用美大级的".contains(c));
    is_counted || is_reached && !is_name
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
