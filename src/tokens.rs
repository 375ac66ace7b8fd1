//! Counts tokens as o200k would, near enough for a budget.
//!
//! Loading the real vocabulary takes far longer than a whole command. So text is split roughly
//! where o200k splits it, and each piece is given the average cost of its kind, as fitted by least
//! squares on Chinese and English manuals and on source code.

/// Costs are in hundredths of a token.
const TOKEN: usize = 100;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Word,
    Number,
    Space,
    LineEnd,
    Punctuation,
    /// Chinese, Japanese and Korean.
    Han,
    OtherLetter,
    Symbol,
}

impl Kind {
    fn of(c: char) -> Self {
        match c {
            'a'..='z' | 'A'..='Z' => Self::Word,
            '0'..='9' => Self::Number,
            ' ' | '\t' => Self::Space,
            '\n' | '\r' => Self::LineEnd,
            _ if c.is_ascii() => Self::Punctuation,
            _ if is_han(c) => Self::Han,
            _ if c.is_alphabetic() => Self::OtherLetter,
            _ => Self::Symbol,
        }
    }
}

/// Whether the character is of a script that is written without spaces between words, or Korean.
pub fn is_han(c: char) -> bool {
    matches!(c, '\u{3040}'..='\u{30ff}' | '\u{3400}'..='\u{9fff}' | '\u{ac00}'..='\u{d7af}')
}

pub fn count(text: &str) -> usize {
    let (mut total, mut before, mut rest) = (0, Kind::Space, text);
    while let Some((kind, piece)) = first_piece(rest) {
        rest = &rest[piece.len()..];
        total += cost(kind, piece, before, rest.chars().next().map(Kind::of));
        before = kind;
    }
    total.div_ceil(TOKEN)
}

/// The longest opening of `text` that has at most `limit` tokens.
pub fn opening(text: &str, limit: usize) -> &str {
    // No token is anywhere near this long, and the bound keeps a huge text cheap.
    let text = &text[..text.floor_char_boundary(limit.saturating_mul(64))];
    let ends: Vec<_> = text.char_indices().map(|(at, c)| at + c.len_utf8()).collect();
    match ends.partition_point(|&end| count(&text[..end]) <= limit) {
        0 => "",
        fitting => &text[..ends[fitting - 1]],
    }
}

fn first_piece(text: &str) -> Option<(Kind, &str)> {
    let mut last = text.chars().next()?;
    let kind = Kind::of(last);
    let end = text.find(|c: char| {
        let starts_hump = c.is_ascii_uppercase() && last.is_ascii_lowercase();
        last = c;
        starts_hump || Kind::of(c) != kind
    });
    Some((kind, &text[..end.unwrap_or(text.len())]))
}

fn cost(kind: Kind, piece: &str, before: Kind, after: Option<Kind>) -> usize {
    let length = piece.chars().count();
    match kind {
        Kind::Word => {
            let capitals = piece.bytes().filter(u8::is_ascii_uppercase).count();
            // The vocabulary has far more words with a space in front than without.
            let (base, whole) = if before == Kind::Space { (95, 7) } else { (116, 5) };
            base + 12 * length.saturating_sub(whole) + 7 * capitals.saturating_sub(1)
        }
        Kind::Number => 97 * length.div_ceil(3),
        // One space joins the piece after it, unless that is a number.
        Kind::Space => 83 * ((length - 1).div_ceil(64) + usize::from(after == Some(Kind::Number))),
        Kind::LineEnd if matches!(before, Kind::Punctuation | Kind::Symbol) => 6 * (length - 1),
        Kind::LineEnd => 137 + 6 * (length - 1),
        Kind::Punctuation if length == 1 && before != Kind::Space && after == Some(Kind::Word) => 6,
        Kind::Punctuation => {
            let changes = piece.as_bytes().windows(2).filter(|pair| pair[0] != pair[1]).count();
            106 + 18 * changes.saturating_sub(1) + TOKEN * (length / 64)
        }
        Kind::Han => 45 + 69 * length,
        Kind::OtherLetter => 30 * length,
        Kind::Symbol => 79 * length,
    }
}
