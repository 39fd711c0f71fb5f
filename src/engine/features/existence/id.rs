//! The `id` gate: refuses an ID that cannot have been issued.

use std::sync::Arc;

use crate::base::{Problem, Time, before_format_suffix};
use crate::id::Format;
use crate::policy::{IdCheck, RoutedRequest};

/// The request's ID, if it has just one and its route looks IDs up.
pub fn check_id(check: &IdCheck, routed: &RoutedRequest<'_>, now: Time) -> Result<Option<Arc<str>>, Problem> {
    let ids = routed.reader.names(&check.from)?;
    // A browser sends neither the headers nor the body of the real request in a preflight.
    if ids.is_empty() && check.required && !routed.request.is_preflight() {
        return Err(Problem::missing(&check.from));
    }
    let ids = Vec::from_iter(ids.iter().map(|id| without_suffix(&id.bytes, check)));
    for id in &ids {
        check.range.check(id, now.ms())?;
    }
    let is_needed =
        !check.indexes.is_empty() || routed.route().is_some_and(|route| route.remember().is_some());
    match ids.as_slice() {
        [id] if is_needed && !check.range.excepts(id) => Ok(Some(String::from_utf8_lossy(id).into())),
        _ => Ok(None),
    }
}

/// Takes `7.json` for `7`, as Django REST framework and Rails do. Text keeps its suffix, which may be a part of it.
fn without_suffix<'a>(id: &'a [u8], check: &IdCheck) -> &'a [u8] {
    let range = &check.range;
    let Some(name) = str::from_utf8(id).ok().and_then(before_format_suffix).map(str::as_bytes) else {
        return id;
    };
    let is_id = |format: &Format| matches!(format, Format::Integer | Format::Uuid) && format.fits(name);
    if range.excepts(name) || range.formats.iter().any(is_id) { name } else { id }
}
