//! Named fields, as a query, a URL-encoded body or a multipart body has them.

use std::borrow::Cow;
use std::ops::Range;

use percent_encoding::percent_decode;

use super::value::Value;
use crate::base::path::folds_to;
use crate::base::{Problem, Reason};

/// The most fields, which is Rack's limit. PHP, Django and Express stop at 1,000.
pub const MAX_FIELDS: usize = 4096;

/// A form's fields. The names share one buffer, and a value is decoded only when it is asked for.
#[derive(Default)]
pub struct Form<'a> {
    /// Every name, decoded, end to end.
    names: Vec<u8>,
    /// Where each name is, and its value as it was sent.
    fields: Vec<(Range<usize>, Cow<'a, [u8]>)>,
    is_url_encoded: bool,
}

impl<'a> Form<'a> {
    /// Reads a URL-encoded text. `what` names it, for a refusal.
    pub fn url_encoded(text: &'a [u8], what: &str) -> Result<Self, Problem> {
        let form = Self::of_pairs(pairs(text).take(MAX_FIELDS + 1));
        if form.fields.len() > MAX_FIELDS {
            let detail = format!("The {what} has more than {MAX_FIELDS} fields.");
            return Err(Problem::new(Reason::ValueTooLong, detail));
        }
        Ok(form)
    }

    /// The fields of a URL-encoded text whose names take at least `bytes`. So few fit that they need no cap.
    pub fn with_long_names(text: &'a [u8], bytes: usize) -> Self {
        Self::of_pairs(pairs(text).filter(|(name, _)| name.len() >= bytes))
    }

    pub fn push(&mut self, name: impl IntoIterator<Item = u8>, value: impl Into<Cow<'a, [u8]>>) {
        let start = self.names.len();
        self.names.extend(name);
        self.fields.push((start..self.names.len(), value.into()));
    }

    /// The values of a field, under its name in any case, as some frameworks read it.
    pub fn values(&self, name: &str) -> impl Iterator<Item = Value<'a>> {
        let name = name.trim_end_matches("[]");
        let is_named = move |range: &Range<usize>| {
            let key = str::from_utf8(&self.names[range.clone()]);
            key.is_ok_and(|key| folds_to(key.trim().trim_end_matches("[]"), name))
        };
        self.fields.iter().filter(move |(range, _)| is_named(range)).map(|(_, value)| {
            if !self.is_url_encoded {
                return Value::parameter(value.clone());
            }
            let spaced = with_spaces(value);
            Value::parameter(percent_decode(&spaced).decode_utf8_lossy().into_owned().into_bytes())
        })
    }

    fn of_pairs(pairs: impl Iterator<Item = (&'a [u8], &'a [u8])>) -> Self {
        let mut form = Self { is_url_encoded: true, ..Self::default() };
        for (name, value) in pairs {
            form.push(percent_decode(&with_spaces(name)), value);
        }
        form
    }
}

fn pairs(text: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    text.split(|byte| *byte == b'&').filter(|pair| !pair.is_empty()).map(|pair| {
        match pair.iter().position(|byte| *byte == b'=') {
            Some(at) => (&pair[..at], &pair[at + 1..]),
            None => (pair, &[][..]),
        }
    })
}

fn with_spaces(text: &[u8]) -> Cow<'_, [u8]> {
    if !text.contains(&b'+') {
        return text.into();
    }
    text.iter().map(|byte| if *byte == b'+' { b' ' } else { *byte }).collect()
}

/// The field that a JSON pointer stands for. Rails and PHP read `user[email]` as a nested field.
pub fn flat_name(pointer: &[String]) -> Option<String> {
    let (first, nested) = pointer.split_first()?;
    Some(nested.iter().fold(first.clone(), |name, step| format!("{name}[{step}]")))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::select;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 3000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn it_reads_a_form_as_the_url_standard_does(
            pieces in prop::collection::vec(select(vec!["&a=", "&%41=", "a", "&", "=", "+", "%", "%2b", "%ff", "é", "4"]), 0..12),
        ) {
            let text = pieces.concat();
            let named = form_urlencoded::parse(text.as_bytes()).filter(|(name, _)| name.trim().eq_ignore_ascii_case("a"));
            let expected = Vec::from_iter(named.map(|(_, value)| value.into_owned().into_bytes()));
            let form = Form::url_encoded(text.as_bytes(), "query").unwrap();
            prop_assert_eq!(Vec::from_iter(form.values("a").map(|value| value.bytes.into_owned())), expected);
        }
    }
}
