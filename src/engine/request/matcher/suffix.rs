//! Format suffixes: Rails, Grape and others serve `/login.json` as `/login`.

use crate::base::is_format_suffix;
use crate::base::path::folds_to;

#[derive(Clone, Copy, PartialEq)]
pub enum Suffixes {
    None,
    DataAndPages,
    Any,
}

impl Suffixes {
    pub fn for_method(method: &[u8]) -> Self {
        if method.eq_ignore_ascii_case(b"GET") || method.eq_ignore_ascii_case(b"HEAD") {
            Self::DataAndPages
        } else {
            Self::Any
        }
    }

    /// Whether `text` is `name`, which is in lower case, with one of these after it.
    pub fn follow(self, name: &str, text: &str) -> bool {
        let own_dots = name.matches('.').count();
        let Some((at, _)) = text.match_indices('.').nth(own_dots) else { return false };
        let suffix = &text[at + 1..];
        let is_format = match self {
            Self::None => false,
            Self::DataAndPages => is_format_suffix(suffix),
            Self::Any => true,
        };
        is_format && folds_to(&text[..at], name)
    }
}
