//! How far a link's host is to be believed.

use std::collections::{BTreeMap, HashMap};

use url::Url;

use crate::home::{DigestConfig, Grade};
use crate::store::Language;

pub struct Grades {
    own: HashMap<String, Grade>,
    shipped: HashMap<String, Grade>,
}

impl Grades {
    pub fn new(config: &DigestConfig) -> Self {
        let lists: BTreeMap<Grade, String> =
            toml::from_str(include_str!("../../templates/digest/grades.toml"))
                .expect("a test loads the shipped grades");
        let hosts = lists.iter().flat_map(|(&grade, hosts)| {
            hosts.split_whitespace().map(move |host| (host.to_owned(), grade))
        });
        let own = config.grades.iter().map(|(host, &grade)| (host.0.clone(), grade));
        Self { own: own.collect(), shipped: hosts.collect() }
    }

    /// Whole labels are matched from the right, so `gov.cn.example.org` is not `gov.cn`.
    pub fn of(&self, link: &Url) -> Grade {
        let host = link.host_str().unwrap_or_default().trim_end_matches('.');
        let parents = std::iter::successors(Some(host), |host| Some(host.split_once('.')?.1));
        let mut graded = parents.filter_map(|host| self.own.get(host).or(self.shipped.get(host)));
        graded.next().copied().unwrap_or(Grade::Personal)
    }
}

pub fn word(grade: Grade, language: Language) -> String {
    match language {
        Language::En => grade.to_string(),
        Language::Zh => ["官方", "行业", "集体", "个人"][grade as usize].to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_is_graded_by_whole_labels() {
        let config = toml::from_str("grades = { '*.Example.com' = '行业', 'ft.com' = 'personal' }");
        let grades = Grades::new(&config.unwrap());
        for (link, grade) in [
            ("https://www.stats.gov.cn./a", Grade::Official),
            ("https://gov.cn.example.org/", Grade::Personal),
            ("https://notgov.cn/", Grade::Personal),
            ("https://gov.cn@example.org/gov.cn", Grade::Personal),
            ("https://community.openai.com/", Grade::Community),
            ("https://mp.weixin.qq.com/s/a", Grade::Personal),
            ("https://a.example.com/", Grade::Industry),
            ("https://www.ft.com/", Grade::Personal),
        ] {
            assert_eq!(grades.of(&link.parse().unwrap()), grade, "{link}");
        }
    }
}
