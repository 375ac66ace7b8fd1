//! Where one sentence ends, in English and in Chinese.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

/// In text that is to be split, these two stand around a link's words, or for a citation.
pub const LINK_START: char = '\u{fff9}';
pub const LINK_END: char = '\u{fffb}';

const ABBREVIATIONS: &str =
    "mr mrs ms dr prof inc corp co ltd no vs st jan feb aug sep sept oct nov dec approx";

/// A link that trails a sentence's full stop belongs to that sentence.
pub fn split(text: &str) -> Vec<Range<usize>> {
    static TRAILING_LINKS: LazyLock<Regex> = LazyLock::new(|| {
        let label = r"(?:(?:[Ss]ources?|[Ss]ee|来源|出处|链接|见)\s*[:：]?\s*)?";
        let link = format!(r"[(（]?{label}{LINK_START}[^{LINK_END}]*{LINK_END}[)）]?");
        Regex::new(&format!(r"^(?:[\s,，、]*{link})+[.。]?")).expect("a valid pattern")
    });
    let (mut sentences, mut start, mut closer) = (Vec::new(), 0, None);
    let quoted = single_quoted(text);
    for (at, c) in text.char_indices() {
        let mut end = at + c.len_utf8();
        if at < start {
            continue;
        }
        let is_stop = match closer {
            // A quotation or a link's words may hold full stops, and end the sentence with one.
            Some(awaited) => {
                closer = closer.filter(|_| c != awaited);
                let inside = &text[start..at];
                closer.is_none()
                    && c != LINK_END
                    && inside.ends_with(['.', '!', '?', '。', '！', '？'])
                    && !continues(&text[end..])
            }
            None => {
                closer = closer_of(c)
                    .filter(|&closer| text[end..].chars().take(600).any(|c| c == closer));
                matches!(c, '。' | '！' | '？')
                    || matches!(c, '.' | '!' | '?') && is_full_stop(&text[start..at], &text[end..])
            }
        };
        if is_stop && !quoted.iter().any(|words| words.contains(&at)) {
            let trailing = TRAILING_LINKS.find(&text[end..]).map(|links| links.end());
            end += trailing.filter(|&length| !continues(&text[end + length..])).unwrap_or(0);
            sentences.push(start..end);
            start = end;
        }
    }
    sentences.push(start..text.len());
    sentences.retain(|sentence| !text[sentence.clone()].trim().is_empty());
    sentences
}

/// Where the words between single quotation marks are. The same marks serve as apostrophes, so
/// only those at the outer edges of words count.
pub fn single_quoted(text: &str) -> Vec<Range<usize>> {
    let (mut quoted, mut start) = (Vec::new(), None);
    for (at, mark) in text.match_indices(['\'', '‘', '’']) {
        let (before, after) = (&text[..at], &text[at + mark.len()..]);
        let closes =
            mark != "‘" && !before.ends_with(char::is_whitespace) && !after.starts_with(is_spelled);
        let opens = mark != "’"
            && !before.ends_with(is_spelled)
            && after.starts_with(char::is_alphabetic)
            && !after.starts_with("s ");
        if let Some(from) = start.take_if(|_| closes) {
            quoted.push(from..at);
        } else if opens {
            start = Some(at + mark.len());
        }
    }
    quoted
}

/// Whether it belongs to a word that has spaces around it, as a Chinese one has not.
pub fn is_spelled(c: char) -> bool {
    c.is_alphanumeric() && c < '\u{2e80}'
}

fn closer_of(opener: char) -> Option<char> {
    let pairs = [('"', '"'), ('“', '”'), ('「', '」'), ('『', '』'), (LINK_START, LINK_END)];
    pairs.into_iter().find_map(|(known, closer)| (known == opener).then_some(closer))
}

fn continues(rest: &str) -> bool {
    rest.trim_start().starts_with(|c: char| c.is_lowercase() || matches!(c, ',' | '，'))
}

fn is_full_stop(before: &str, after: &str) -> bool {
    let word = before.rsplit(|c: char| !c.is_ascii_alphanumeric()).next().unwrap_or_default();
    let is_abbreviation = word.len() == 1 && word.starts_with(char::is_alphabetic)
        || ABBREVIATIONS.split(' ').any(|known| known.eq_ignore_ascii_case(word));
    after.starts_with(|c: char| c.is_whitespace() || c == LINK_START)
        && !continues(after)
        && !is_abbreviation
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sentences_keep_their_figures_quotations_and_links() {
        for sentences in [
            &["Acme Inc. sold 1.5 tons in the U.S. Midwest.", " It grew."][..],
            &["Up 5%. <source>", " Down 3%.<>", " Flat."],
            &["Up 5%.", " <Reuters> says so."],
            &["他说：“涨了。很多。”（来源：<>）。", "没有了。"],
        ] {
            let marked = |text: &str| text.replace('<', "\u{fff9}").replace('>', "\u{fffb}");
            let text = marked(&sentences.concat());
            let found: Vec<_> = split(&text).into_iter().map(|at| text[at].to_owned()).collect();
            assert_eq!(found, sentences.iter().map(|it| marked(it)).collect::<Vec<_>>());
        }
    }
}
