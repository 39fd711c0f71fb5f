//! The `id` gate: refuses an ID that cannot have been issued.

use std::sync::Arc;

use crate::base::{Problem, Time};
use crate::policy::{IdCheck, RoutedRequest};

/// The request's ID, if it has just one and its route looks IDs up.
pub fn check_id(check: &IdCheck, routed: &RoutedRequest<'_>, now: Time) -> Result<Option<Arc<str>>, Problem> {
    let ids = routed.reader.names(&check.from)?;
    // A browser sends neither the headers nor the body of the real request in a preflight.
    if ids.is_empty() && check.required && !routed.request.is_preflight() {
        return Err(Problem::missing(&check.from));
    }
    for id in &ids {
        check.range.check(&id.bytes, now.ms())?;
    }
    let is_needed =
        !check.indexes.is_empty() || routed.route().is_some_and(|route| route.remember().is_some());
    match ids.as_slice() {
        [id] if is_needed => Ok(Some(id.text().into())),
        _ => Ok(None),
    }
}
