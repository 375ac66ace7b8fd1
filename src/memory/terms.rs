//! Splits text into the terms by which it is matched: word stems and, since Chinese has no spaces,
//! each character and each pair of neighbours.

use crate::tokens::is_han;

/// A hash, so that reading a text allocates nothing for each term.
pub type Key = u64;

#[derive(Clone, Copy)]
pub enum Term<'a> {
    Word { word: &'a str, stem: &'a str },
    Character(char),
    Pair(char, char),
}

const FUNCTION_WORDS: &str = "a about after again all also an and any are as at be because been \
    before being both but by can could did do does each either else every for from had has have he \
    her here him his how i if in into is it its just may me might more most much must my never no \
    nor not now of off on once only or other our out over per please shall she should so some such \
    than that the their them then there these they this those through to too under until up us \
    very was we were what when where whether which while who whom whose why will with within \
    without would you your";

const FUNCTION_CHARACTERS: &str = "的了是在和与或把被给我你他她它们这那个一下也都就要不有没请帮吗呢吧并及但而到从对为以每很还再先";
const NUMERALS: &str = "零二两三四五六七八九十百千万";

/// Words that turn up in tasks on any subject. A few entries cannot show that they are common.
const EVERYDAY_WORDS: &str = "add answer attach back best change check code compare create current \
    data day done draft end error explain file find first five fix four get give go good help hour \
    item keep last let like line list long look made main make many message minute month name need \
    new next note number old one open page part people prefer prepare problem project put read \
    report result right run same say see send set short show start step summarise summarize take \
    task team tell test text thing three time today try two update use user want way week work \
    write year yesterday 用户 公司 附件 文件 问题 结果 原因 时间 今天 明天 昨天 需要 可能 检查 整理 \
    分析 说明 方案 数据 内容 工作 任务 项目 使用 进行 情况 分钟 小时 超过 必须 提前 完成 处理 生成 \
    输出 格式 修改 代码 测试 怎么 什么 如何 同事 最多 最好 直接 然后 已经 里面 看看 列出 找出 准备 \
    安排 上午 下午 晚上 本周 上周";

const EVERYDAY: f32 = 0.25;
const CHARACTER: f32 = 0.1;

impl Term<'_> {
    pub fn key(self) -> Key {
        match self {
            Self::Word { stem, .. } => stem.bytes().fold(0xcbf2_9ce4_8422_2325, |hash, b| {
                (hash ^ Key::from(b)).wrapping_mul(0x0100_0000_01b3)
            }),
            Self::Character(c) => Key::from(c),
            Self::Pair(first, second) => Key::from(first) << 32 | Key::from(second),
        }
    }

    /// How much it says about a text's subject, from 0 to 1.
    fn weight(self, everyday: &[Key]) -> f32 {
        let is_function = |c| FUNCTION_CHARACTERS.contains(c);
        let is_weak = |c| is_function(c) || NUMERALS.contains(c);
        match self {
            Self::Character(c) if is_weak(c) => 0.0,
            Self::Character(_) => CHARACTER,
            Self::Pair('的', _) | Self::Pair(_, '的') => 0.0,
            Self::Pair(first, second) if is_function(first) && is_function(second) => 0.0,
            Self::Pair(first, second) if is_weak(first) || is_weak(second) => EVERYDAY,
            Self::Word { word, .. }
                if word.len() < 2 || FUNCTION_WORDS.split(' ').any(|known| known == word) =>
            {
                0.0
            }
            Self::Word { word, .. } if word.len() < 4 && word.parse::<u16>().is_ok() => EVERYDAY,
            _ if everyday.contains(&self.key()) => EVERYDAY,
            _ => 1.0,
        }
    }
}

/// The terms that say something, each once with its weight, sorted by key.
pub fn weighed(text: &str) -> Vec<(Key, f32)> {
    let (mut everyday, mut terms) = (Vec::new(), Vec::new());
    each(EVERYDAY_WORDS, |term, _| everyday.push(term.key()));
    each(text, |term, _| terms.push((term.key(), term.weight(&everyday))));
    terms.retain(|&(_, weight)| weight > 0.0);
    terms.sort_by_key(|&(key, _)| key);
    terms.dedup_by_key(|&mut (key, _)| key);
    terms
}

/// Visits each term, with the offset at which it starts.
pub fn each(text: &str, mut visit: impl FnMut(Term, usize)) {
    let (mut at, mut before) = (0, None);
    while let Some(c) = text[at..].chars().next() {
        let mut end = at + c.len_utf8();
        if is_han(c) {
            if let Some((from, first)) = before {
                visit(Term::Pair(first, c), from);
            }
            visit(Term::Character(c), at);
        } else if c.is_alphanumeric() {
            let rest = &text[at..];
            let word = &rest[..word_length(rest)];
            match word.bytes().all(|b| b.is_ascii_lowercase()) {
                true => visit(Term::Word { word, stem: stem(word) }, at),
                false => {
                    let word = &word.to_lowercase();
                    let is_plain = word.bytes().all(|b| b.is_ascii_lowercase());
                    // Names such as `db12` stay whole.
                    visit(Term::Word { word, stem: if is_plain { stem(word) } else { word } }, at)
                }
            }
            end = at + word.len();
        }
        (at, before) = (end, is_han(c).then_some((at, c)));
    }
}

fn word_length(text: &str) -> usize {
    let ascii = text.bytes().position(|b| !b.is_ascii_alphanumeric()).unwrap_or(text.len());
    let rest = text[ascii..].find(|c: char| is_han(c) || !c.is_alphanumeric());
    rest.map_or(text.len(), |rest| ascii + rest)
}

/// Of a word in lower-case ASCII: enough to bring `deploys`, `deployed` and `deploying` together.
/// No ending is taken that would leave fewer than three letters.
fn stem(word: &str) -> &str {
    const LONGEST: usize = 7;
    let mut stem = word.as_bytes();
    if !stem.ends_with(b"ss") {
        stem = match stem {
            [front @ .., b'i', b'e', b's'] | [front @ .., b's'] if front.len() >= 3 => front,
            _ => stem,
        };
        stem = match stem {
            [front @ .., b'i', b'e', b'd']
            | [front @ .., b'i', b'n', b'g']
            | [front @ .., b'e', b'd']
            | [front @ .., b'l', b'y']
                if front.len() >= 3 =>
            {
                front
            }
            _ => stem,
        };
    }
    stem = match stem {
        [front @ .., b'e' | b'y'] if front.len() >= 3 => front,
        _ => stem,
    };
    let is_doubled = matches!(stem, [_, _, .., one, other] if one == other);
    &word[..(stem.len() - usize::from(is_doubled)).min(LONGEST)]
}
