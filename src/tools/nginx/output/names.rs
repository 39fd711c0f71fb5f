//! Names that a policy accepts, made from any text, and never the same twice.

use std::collections::BTreeMap;

/// A name may have 64; the rest is for a number.
const MAX_STEM_BYTES: usize = 56;

pub struct Names<Thing> {
    /// With the last number that was put after each.
    taken: BTreeMap<String, usize>,
    given: BTreeMap<Thing, String>,
}

impl<Thing: Ord> Names<Thing> {
    /// The same name each time for one `thing`.
    pub fn of(&mut self, thing: Thing, wish: &str) -> String {
        let name = self.given.get(&thing).cloned().unwrap_or_else(|| self.fresh(wish));
        self.given.insert(thing, name.clone());
        name
    }

    pub fn fresh(&mut self, wish: &str) -> String {
        let words = wish.split(|letter: char| !letter.is_ascii_alphanumeric() && !"_.".contains(letter));
        let words: Vec<_> =
            words.map(|word| word.trim_matches('.')).filter(|word| !word.is_empty()).collect();
        let mut stem = if words.is_empty() { "unnamed".to_owned() } else { words.join("-") };
        stem.truncate(MAX_STEM_BYTES);
        stem.truncate(stem.trim_end_matches('-').len());
        let (mut name, mut number) = (stem.clone(), self.taken.get(&stem).copied().unwrap_or(1));
        while self.taken.contains_key(&name) {
            number += 1;
            name = format!("{stem}-{number}");
        }
        self.taken.extend([(name.clone(), 1), (stem, number)]);
        name
    }
}

impl<Thing> Default for Names<Thing> {
    fn default() -> Self {
        Self { taken: BTreeMap::new(), given: BTreeMap::new() }
    }
}
