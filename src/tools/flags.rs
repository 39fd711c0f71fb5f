//! Reads the kinds of flag that several tools take.

use anyhow::{bail, ensure};
use nilgate_engine::base::Span;

/// Picks the one of `choices` that `flag` names, or else the only one.
pub fn choose<T>(
    flag: &str,
    what: &str,
    choices: impl Iterator<Item = T>,
    name: impl Fn(&T) -> &str,
    wanted: Option<&str>,
) -> anyhow::Result<T> {
    let mut choices = Vec::from_iter(choices);
    let names = Vec::from_iter(choices.iter().map(&name)).join(", ");
    ensure!(!choices.is_empty(), "the policy has no {what}");
    if let Some(wanted) = wanted {
        choices.retain(|choice| name(choice) == wanted);
    }
    if choices.len() != 1 {
        bail!("{flag} must name one of: {names}");
    }
    Ok(choices.remove(0))
}

/// Reads a length of time above zero, such as `5m`.
pub fn parse_span(text: &str) -> Result<Span, String> {
    let span: Span = serde_json::Value::from(text).try_into()?;
    if span.ms == 0 {
        return Err("must not be zero".into());
    }
    Ok(span)
}
