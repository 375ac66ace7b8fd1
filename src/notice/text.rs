//! An event as a chat shows it: plain text that can mention nobody and disguise no link.

use crate::home::EventKind;
use crate::mailbox::Event;
use crate::store::Language;

/// How many characters of a report a chat gets. The mailbox has the rest.
const EXCERPT: usize = 300;
/// Parts a text where it is best split, and one event from the next.
pub const BREAK: &str = "\n\n";

pub fn describe(event: &Event, language: Language) -> String {
    use EventKind::*;
    let (english, chinese) = match event.event {
        Digest => return inert(event.text.trim()),
        PreRun | PreTool | Started => ("Started", "已开始"),
        Done => ("Done", "已完成"),
        Failed => ("Failed", "失败"),
        Rejected => ("Rejected", "已拒绝"),
        Cancelled => ("Cancelled", "已取消"),
        Blocked => ("Needs an answer", "等待答复"),
        Approval => ("Needs approval", "等待批准"),
        Held => ("Held", "已暂扣"),
        Alert => ("Alert", "提醒"),
    };
    let label = if language == Language::Zh { chinese } else { english };
    let subject = match (&event.task, &event.from, &event.to) {
        (Some(task), Some(from), Some(to)) => format!("{task} ({from} → {to})"),
        (Some(task), ..) => task.clone(),
        _ => event.agent.clone(),
    };
    let mut lines = vec![format!("{label}: {subject}")];
    lines.extend(event.title.clone());
    let text = event.text.trim();
    let excerpt = match text.char_indices().nth(EXCERPT) {
        Some((end, _)) if event.task.is_some() => format!("{}…", &text[..end]),
        _ => text.to_owned(),
    };
    // Set off, so that a report cannot pass for a notice of its own.
    let quoted = excerpt.lines().filter(|line| !line.trim().is_empty());
    lines.extend(quoted.map(|line| format!("│ {line}")));
    inert(&lines.join("\n"))
}

/// Even in a text message, 企业微信 and 飞书 act on `<@all>`, `<at>`, `<a>` and `[words](link)`.
/// None of them has an escape, so those marks become their full-width twins.
fn inert(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for (at, c) in text.char_indices() {
        let (before, after) = (&text[..at], &text[at + c.len_utf8()..]);
        let calls_everyone = || {
            let word = after.split(|c: char| !c.is_ascii_alphanumeric()).next().unwrap_or_default();
            ["all", "everyone"].contains(&&*word.to_lowercase()) || after.starts_with("所有人")
        };
        match c {
            '<' => safe.push('＜'),
            '>' => safe.push('＞'),
            '(' if before.ends_with(']') => safe.push('（'),
            '@' if calls_everyone() => safe.push('＠'),
            '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => safe.push(' '),
            c if c.is_control() && c != '\n' => safe.push(' '),
            c => safe.push(c),
        }
    }
    safe
}

/// Its bytes in a JSON request, which are never fewer than its own.
pub fn size(text: &str) -> usize {
    text.len() + text.matches(['\n', '"', '\\']).count()
}

/// Pieces of at most `limit` bytes: parted between items if possible, and else between lines.
pub fn split(mut text: &str, limit: usize) -> Vec<&str> {
    let mut pieces = Vec::new();
    while size(text) > limit {
        let mut room = limit;
        let fits = text.char_indices().find(|&(_, c)| {
            room.checked_sub(size(c.encode_utf8(&mut [0; 4])))
                .inspect(|&left| room = left)
                .is_none()
        });
        let head = &text[..fits.map_or(text.len(), |(at, _)| at)];
        let end = head.rfind(BREAK).or(head.rfind('\n')).filter(|&at| at > 0).unwrap_or(head.len());
        pieces.push(&text[..end]);
        text = text[end..].trim_start_matches('\n');
    }
    pieces.extend(Some(text).filter(|rest| !rest.is_empty()));
    pieces
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn marks_that_a_chat_would_act_on_are_defused_and_links_are_not() {
        assert_eq!(
            inert("<@all> @所有人 @All [a](http://b) https://m.example/@allen?a=(1)\u{7}"),
            "＜＠all＞ ＠所有人 ＠All [a]（http://b) https://m.example/@allen?a=(1) "
        );
    }

    #[test]
    fn text_is_split_between_items_and_never_inside_a_character() {
        assert_eq!(split("one\n1\n\ntwo\n2\n\nthree", 14), ["one\n1", "two\n2", "three"]);
        assert_eq!(split("一二三四五", 7), ["一二", "三四", "五"]);
        assert_eq!(split("\"\"\"", 4), ["\"\"", "\""]);
    }
}
