//! Names that a policy accepts, made from any text, and never the same twice.

use std::collections::BTreeMap;

/// The longest name before its number. A whole name may have 64 bytes.
const MAX_STEM_BYTES: usize = 56;

pub struct Names<Thing> {
    /// The names in use, each with the last number that was put after it.
    taken: BTreeMap<String, usize>,
    given: BTreeMap<Thing, String>,
}

impl<Thing: Ord> Names<Thing> {
    /// The name of `thing`, which is the same each time.
    pub fn of(&mut self, thing: Thing, preferred: &str) -> String {
        let name = self.given.get(&thing).cloned().unwrap_or_else(|| self.fresh(preferred));
        self.given.insert(thing, name.clone());
        name
    }

    /// An unused name that is close to `preferred`.
    pub fn fresh(&mut self, preferred: &str) -> String {
        let words = preferred.split(|letter: char| !letter.is_ascii_alphanumeric() && !"_.".contains(letter));
        let words: Vec<_> =
            words.map(|word| word.trim_matches('.')).filter(|word| !word.is_empty()).collect();
        let mut stem = if words.is_empty() { "unnamed".to_owned() } else { words.join("-") };
        stem.truncate(MAX_STEM_BYTES);
        stem.truncate(stem.trim_end_matches('-').len());
        let mut name = stem.clone();
        let mut number = self.taken.get(&stem).copied().unwrap_or(1);
        while self.taken.contains_key(&name) {
            number += 1;
            name = format!("{stem}-{number}");
        }
        self.taken.insert(name.clone(), 1);
        self.taken.insert(stem, number);
        name
    }
}

impl<Thing> Default for Names<Thing> {
    fn default() -> Self {
        Self { taken: BTreeMap::new(), given: BTreeMap::new() }
    }
}
