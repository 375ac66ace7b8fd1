//! The token count against the real o200k, on texts that its costs were not fitted to.

use kbmail::tokens::{count, opening};

const TEXTS: [(&str, &str); 10] = [
    ("Chinese handoff", include_str!("../samples/tokens/zh-handoff.md")),
    ("Chinese report", include_str!("../samples/tokens/zh-report.md")),
    ("Chinese prose", include_str!("../samples/tokens/zh-prose.md")),
    ("both languages", include_str!("../../kb-layout/shared/README.md")),
    ("English", include_str!("../../docs/architecture.md")),
    ("English with tables", include_str!("../../docs/ima.md")),
    ("Rust", include_str!("../../src/database.rs")),
    ("Python", include_str!("../interop/ima_clients.py")),
    ("shell", include_str!("../../scripts/test-windows")),
    ("JSON", include_str!("../samples/handoffs/expected.json")),
];

#[test]
fn the_count_is_within_15_percent_of_o200k() {
    for (kind, text) in TEXTS {
        let real = tiktoken_rs::o200k_base_singleton().encode_ordinary(text).len();
        let error = count(text) as f64 / real as f64 - 1.0;
        println!("{kind}: {real} tokens, {:+.1}%", error * 100.0);
        assert!(error.abs() <= 0.15, "{kind}");
    }
}

#[test]
fn an_opening_fills_its_limit_and_no_more() {
    for (_, text) in TEXTS {
        assert!((48..=50).contains(&count(opening(text, 50))));
        assert_eq!(opening(text, usize::MAX), text);
        assert_eq!(opening(text, 0), "");
    }
}
