//! From the bytes that people save to the one text that is measured, hashed and signed.

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};

pub fn decode(bytes: &[u8]) -> String {
    let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
    detector.feed(bytes, true);
    let encoding = detector.guess(Some(b"cn"), Utf8Detection::Allow);
    encoding.decode(bytes).0.into_owned()
}

/// Makes line ends LF, and removes blank lines and a code fence from around the whole file.
pub fn normalise(text: &str) -> String {
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let text = text.trim_start();
    let text = unfenced(text).unwrap_or(text);
    let end = if text.ends_with(char::is_whitespace) { "\n" } else { "" };
    format!("{}{end}", text.trim_end())
}

fn unfenced(text: &str) -> Option<&str> {
    let (opening, rest) = text.split_once('\n')?;
    let mark = opening.chars().next().filter(|c| matches!(c, '`' | '~'))?;
    let inside = rest.trim_end().trim_end_matches(mark);
    (inside.len() + 3 <= rest.trim_end().len()).then(|| inside.trim_start())
}
