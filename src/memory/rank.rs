//! Ranks descriptions against a task, in one pass and with no index to keep up.

use super::terms;

/// Rarity is judged as if there were this many more entries, so that a handful can be ranked too.
const UNSEEN: usize = 100;
/// About one rare term at the start of a description, or two further on.
const SURE: f32 = 1.35;
/// The share of the best score below which an entry is not worth its tokens.
const RUNNER_UP: f32 = 0.4;

#[derive(Clone, Copy, Debug)]
pub struct Hit {
    /// Which description.
    pub at: usize,
    score: f32,
}

impl Hit {
    /// Whether it may go into a brief unasked.
    pub fn is_sure(self) -> bool {
        self.score >= SURE
    }

    pub fn is_near(self, best: Self) -> bool {
        self.score >= best.score * RUNNER_UP
    }

    /// Whether it shares more with the query than a stray character.
    pub fn is_plausible(self) -> bool {
        self.score >= SURE / 8.0
    }
}

/// The descriptions that share a term with `query`, best first. Of equals, the earlier wins.
pub fn rank<'a>(query: &str, descriptions: impl IntoIterator<Item = &'a str>) -> Vec<Hit> {
    let wanted = terms::weighed(query);
    // Nearly every term is unwanted, and one look-up here rules it out.
    let slot = |key: terms::Key| (key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 52) as usize;
    let mut may_be_wanted = [false; 1 << 12];
    wanted.iter().for_each(|&(key, _)| may_be_wanted[slot(key)] = true);
    // For each wanted term: how many descriptions have it, and the last that did.
    let mut seen = vec![(0_usize, usize::MAX); wanted.len()];
    let (mut matches, mut total) = (Vec::new(), UNSEEN);
    for (at, description) in descriptions.into_iter().enumerate() {
        total += 1;
        terms::each(description, |term, offset| {
            let key = term.key();
            if may_be_wanted[slot(key)]
                && let Ok(term) = wanted.binary_search_by_key(&key, |&(key, _)| key)
                && seen[term].1 != at
            {
                seen[term] = (seen[term].0 + 1, at);
                // A description names its subject first, and goes on to details.
                matches.push((at, term, 1.5 - offset as f32 / description.len() as f32));
            }
        });
    }
    let rarity = |count: usize| (total as f32 / count.max(1) as f32).log(total as f32);
    let worth: Vec<_> =
        wanted.iter().zip(seen).map(|(&(_, weight), (count, _))| weight * rarity(count)).collect();
    let hit = |matches: &[(usize, usize, f32)]| Hit {
        at: matches[0].0,
        score: matches.iter().map(|&(_, term, place)| worth[term] * place).sum(),
    };
    let mut hits: Vec<_> = matches.chunk_by(|one, other| one.0 == other.0).map(hit).collect();
    hits.sort_by(|one, other| other.score.total_cmp(&one.score));
    hits
}
