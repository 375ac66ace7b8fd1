//! Markdown as a page that runs nothing and loads nothing.

use std::sync::LazyLock;

use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};
use regex::Regex;

/// CommonMark leaves `**注意：**请` unbolded, since the closing mark stands between punctuation and a
/// letter. This invisible character inside the marks makes it an ordinary case.
const JOINER: &str = "\u{2060}";

pub fn page(markdown: &str) -> String {
    let title = html([Event::Text(crate::protocol::title_of(markdown).into())]);
    let (head, tail) =
        include_str!("../../templates/digest/page.html").split_once("{body}").unwrap_or_default();
    [&head.replace("{title}", &title), &body(markdown), tail].concat()
}

fn body(markdown: &str) -> String {
    static BOLD: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"\*\*((?:\\.|[^*\\\s])(?:\\.|[^*\\\n])*)\*\*").expect("a valid pattern")
    });
    let markdown = BOLD.replace_all(markdown, format!("**{JOINER}${{1}}{JOINER}**"));
    let mut is_linking = false;
    let events =
        Parser::new_ext(&markdown, Options::ENABLE_TABLES).filter_map(|event| match event {
            Event::Html(text) | Event::InlineHtml(text) => Some(Event::Text(text)),
            Event::Start(Tag::Link { ref dest_url, .. }) => {
                is_linking = crate::home::web_address(dest_url).is_ok();
                is_linking.then_some(event)
            }
            Event::End(TagEnd::Link) => is_linking.then_some(event),
            Event::Start(Tag::Image { .. }) | Event::End(TagEnd::Image) => None,
            event => Some(event),
        });
    html(events).replace(JOINER, "")
}

fn html<'a>(events: impl IntoIterator<Item = Event<'a>>) -> String {
    let mut html = String::new();
    pulldown_cmark::html::push_html(&mut html, events.into_iter());
    html
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bold_works_beside_chinese_punctuation() {
        assert_eq!(
            body("**注意：**请看**「这里」**吧"),
            "<p><strong>注意：</strong>请看<strong>「这里」</strong>吧</p>\n"
        );
    }

    #[test]
    fn markup_scripts_and_images_become_text() {
        assert_eq!(
            body(
                "a <script>b</script> [c](javascript:d) ![e](http://f.example/g) [h](https://i.example)"
            ),
            "<p>a &lt;script&gt;b&lt;/script&gt; c e <a href=\"https://i.example\">h</a></p>\n"
        );
    }
}
