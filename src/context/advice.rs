//! Points out words that cost tokens and say nothing. Nothing here changes a text.

use std::collections::HashSet;

use super::prose::{self, Marks, clipped};
use crate::board::Entry;
use crate::tokens::count;

const GREETING: Marks = Marks(
    "hi|hello|hey|dear|greetings|good morning|good afternoon|good evening|hope you*|i hope this|\
     你好|您好|早上好|上午好|下午好|晚上好|大家好|亲爱的|尊敬的|哈喽|嗨|打扰",
);
const COURTESY: Marks = Marks(
    "thanks|thank you|many thanks|best regards|kind regards|regards|best wishes|cheers|sincerely|\
     hope this helps|let me know if|谢谢|感谢|多谢|非常感谢|辛苦了|麻烦你了|麻烦了|祝好|此致|希望对你有",
);
const RETELLING: Marks = Marks(
    "as you asked|as you requested|as requested|as you know|as i said|as i mentioned|as mentioned|\
     you asked me|to recap|to reiterate|如前所述|如你所知|正如你所|正如我之前|你让我|您让我|按照你的要求|\
     按照您的要求|根据你的要求|根据您的要求|再重复一",
);
/// A shorter sentence may well be needed twice.
const WORTH_A_LINK: usize = 8;
/// Past this, a text is a document rather than a message.
const READ_BYTES: usize = 16 << 10;

/// `earlier` is the mail that the text's reader has had already.
pub fn advice<'a>(text: &str, earlier: impl IntoIterator<Item = &'a Entry>) -> Vec<String> {
    let sentences: Vec<_> =
        prose::sentences(&text[..text.floor_char_boundary(READ_BYTES)]).collect();
    let cite = |sentence: &str| format!("\"{}\"", clipped(sentence, 12));
    // `hermes，你好` greets as much as `你好` does.
    let greets = |sentence: &&&str| sentence.split([',', '，']).take(2).any(|it| GREETING.open(it));
    let greeting = sentences.iter().take(2).find(greets);
    let courtesy = sentences.iter().rev().take(2).find(|sentence| COURTESY.open(sentence));
    let mut advice = Vec::new();
    advice.extend(greeting.map(|it| format!("{} is a greeting; start with the point", cite(it))));
    advice.extend(courtesy.map(|it| format!("{} is a courtesy; an agent needs none", cite(it))));

    let bodies =
        earlier.into_iter().filter_map(|entry| entry.file.message()).map(|message| &*message.body);
    let mut said: HashSet<_> = bodies.flat_map(prose::sentences).map(gist).collect();
    let restated: Vec<_> = (sentences.iter())
        .filter(|it| RETELLING.open(it) || (count(it) >= WORTH_A_LINK && !said.insert(gist(it))))
        .collect();
    advice.extend(restated.first().map(|first| {
        let tokens: usize = restated.iter().map(|sentence| count(sentence)).sum();
        format!("{} restates what has been said, {tokens} tokens in all; leave it out", cite(first))
    }));
    advice
}

fn gist(sentence: &str) -> String {
    sentence.to_lowercase().chars().filter(|c| c.is_alphanumeric()).collect()
}
