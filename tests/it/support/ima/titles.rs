//! Title search. An index of three-byte fragments spares it a scan of every title, which in a
//! debug build would take most of a large test's time.

use super::Matching;
use super::library::Slot;

const BUCKETS: usize = 1 << 12;
const MOST_HITS: usize = 100;

pub struct Titles {
    files: Vec<(Slot, String)>,
    /// Positions in `files`, by the hash of a fragment. A collision only adds a candidate.
    buckets: Vec<Vec<usize>>,
}

impl Titles {
    pub fn new() -> Self {
        Self { files: Vec::new(), buckets: vec![Vec::new(); BUCKETS] }
    }

    pub fn add(&mut self, file: Slot, title: &str) {
        let title = title.to_lowercase();
        let position = self.files.len();
        for bucket in buckets_of(&title) {
            if self.buckets[bucket].last() != Some(&position) {
                self.buckets[bucket].push(position);
            }
        }
        self.files.push((file, title));
    }

    /// Up to a hundred matching files that are `shown`, chosen and ordered at random.
    pub fn search(
        &self,
        query: &str,
        matching: Matching,
        rng: &mut fastrand::Rng,
        shown: impl Fn(Slot) -> bool,
    ) -> Vec<Slot> {
        let query = query.to_lowercase();
        let words = query.split(|c: char| !c.is_alphanumeric());
        let words: Vec<&str> = words.filter(|word| !word.is_empty()).collect();
        if words.is_empty() {
            return Vec::new();
        }

        let mut candidates = self.candidates(&words, matching);
        let mut seen = vec![false; self.files.len()];
        let mut hits = Vec::new();
        while hits.len() < MOST_HITS && !candidates.is_empty() {
            let position = candidates.swap_remove(rng.u32(..candidates.len() as u32) as usize);
            if std::mem::replace(&mut seen[position], true) {
                continue;
            }
            let (file, title) = &self.files[position];
            let matches = match matching {
                Matching::AllWords => words.iter().all(|word| title.contains(word)),
                Matching::AnyWord => words.iter().any(|word| title.contains(word)),
            };
            if matches && shown(*file) {
                hits.push(*file);
            }
        }
        hits
    }

    /// Positions that include every match, perhaps more than once.
    fn candidates(&self, words: &[&str], matching: Matching) -> Vec<usize> {
        // A word shorter than a fragment has no bucket, and rules nothing out.
        let rarest = words.iter().map(|word| {
            let buckets = buckets_of(word).map(|bucket| self.buckets[bucket].as_slice());
            buckets.min_by_key(|bucket| bucket.len())
        });
        let narrowed = match matching {
            Matching::AllWords => rarest.flatten().min_by_key(|b| b.len()).map(<[_]>::to_vec),
            Matching::AnyWord => rarest.collect::<Option<Vec<_>>>().map(|all| all.concat()),
        };
        narrowed.unwrap_or_else(|| (0..self.files.len()).collect())
    }
}

fn buckets_of(text: &str) -> impl Iterator<Item = usize> {
    let fragments = text.as_bytes().windows(3);
    fragments.map(|f| (f[0] as usize * 1369 + f[1] as usize * 37 + f[2] as usize) % BUCKETS)
}
