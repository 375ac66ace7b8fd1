//! The words of a page.

use std::cell::{Cell, RefCell};
use std::sync::LazyLock;

use html5ever::tokenizer::states::RawKind;
use html5ever::tokenizer::{
    BufferQueue, TagKind, Token, TokenSink, TokenSinkResult, Tokenizer, TokenizerOpts,
};
use regex::Regex;

/// What a reader sees of some HTML. No tree is built, since deep nesting makes that quadratic.
pub fn text_of(html: &str) -> String {
    if !html.contains(['<', '&']) {
        return html.to_owned();
    }
    let (tokenizer, input) =
        (Tokenizer::new(Words::default(), TokenizerOpts::default()), BufferQueue::default());
    input.push_back(html.into());
    _ = tokenizer.feed(&input);
    tokenizer.end();
    tokenizer.sink.text.take()
}

/// What a page calls itself.
pub fn title_of(html: &str) -> Option<String> {
    static TITLE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?i)<title[^>]*>([^<]*)</title").expect("a valid pattern"));
    Some(text_of(&TITLE.captures(html)?[1])).filter(|title| !title.trim().is_empty())
}

#[derive(Default)]
struct Words {
    text: RefCell<String>,
    is_in_code: Cell<bool>,
}

impl TokenSink for Words {
    type Handle = ();

    fn process_token(&self, token: Token, _: u64) -> TokenSinkResult<()> {
        match token {
            Token::CharacterTokens(text) if !self.is_in_code.get() => {
                self.text.borrow_mut().push_str(&text);
            }
            Token::TagToken(tag) => {
                let is_code =
                    tag.kind == TagKind::StartTag && matches!(&*tag.name, "script" | "style");
                self.is_in_code.set(is_code);
                if is_code {
                    return TokenSinkResult::RawData(RawKind::Rawtext);
                }
                if !matches!(&*tag.name, "a" | "b" | "i" | "u" | "em" | "strong" | "span" | "font")
                {
                    self.text.borrow_mut().push('\n');
                }
            }
            _ => {}
        }
        TokenSinkResult::Continue
    }
}
