//! From the cases of a zone's key to the `key`, `on_missing` and `when` of limits.

use super::{Case, Condition, Evaluation, Piece, Source};

const MAX_SOURCES: usize = 8;

pub struct Key {
    pub when: Condition,
    pub parts: Vec<Source>,
    pub on_missing: Option<&'static str>,
    /// The fixed text in nginx's key. A policy's key has none, so keys that differ in it need separate counters.
    pub label: String,
}

impl Evaluation<'_, '_> {
    /// A key for each case in which `text` is not empty, or why that case cannot be carried over.
    pub fn keys(&mut self, text: &str) -> Vec<Result<Key, String>> {
        match self.text(text) {
            Ok(cases) => cases.into_iter().flat_map(Case::keys).collect(),
            Err(cause) => vec![Err(cause)],
        }
    }
}

impl Case {
    /// The keys for this case. Each part that can be missing falls back on another, because nginx skips a key
    /// only when all of it is empty, and a policy skips it when any part is.
    fn keys(self) -> Vec<Result<Key, String>> {
        let mut sources = Vec::new();
        let mut label = String::new();
        for piece in self.pieces {
            match piece {
                Piece::Text(text) => label += &text,
                Piece::Source(source) => sources.push(source),
                Piece::Unknown(cause) => return vec![Err(cause)],
            }
        }
        if sources.iter().map(|source| source.0.len()).sum::<usize>() > MAX_SOURCES {
            return vec![Err(format!("it has more than {MAX_SOURCES} variables"))];
        }
        let falling_back = |on: &Source| {
            sources
                .iter()
                .map(|it| if it.can_be_missing() { it.clone().or(on) } else { it.clone() })
                .collect()
        };
        let key = |when, parts, on_missing| Key { when, parts, on_missing, label: label.clone() };
        let mut keys = Vec::new();
        if sources.iter().any(|it| it.is("ip")) && sources.iter().any(Source::can_be_missing) {
            keys.push(key(self.when, sources.clone(), Some("ip")));
        } else if let Some(certain) = sources.iter().find(|source| !source.can_be_missing()) {
            keys.push(key(self.when, falling_back(certain), None));
        } else {
            if !sources.is_empty() {
                let any = sources.iter().fold(Source(Vec::new()), Source::or);
                keys.push(key(self.when.clone(), falling_back(&any), Some("skip")));
            }
            if !label.is_empty() {
                let none = Condition::all(sources.iter().map(|source| !Condition::present(source)));
                keys.push(key(Condition::all([self.when, none]), Vec::new(), None));
            }
        }
        keys.into_iter().filter(|key| key.when != Condition::NEVER).map(Ok).collect()
    }
}
