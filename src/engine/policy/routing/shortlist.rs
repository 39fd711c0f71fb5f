//! Narrows a policy's routes to the few that a request might fit, in a time that does not grow with their number.

use std::sync::Arc;

use crate::base::path::fold_case;
use crate::policy::route::Route;

/// These bound the tree. A route is filed under the part of its `match` that fits them.
const MAX_HOSTS: usize = 4;
const MAX_SEGMENTS: usize = 8;
const MAX_SEGMENT_BYTES: usize = 64;
/// Routes that come after the tree has this many bytes are on every list.
const MAX_BYTES: usize = 200_000;

/// A tree of the bytes that the host, and then each segment of the path, must start with.
#[derive(Default)]
pub struct Shortlist {
    /// The indexes of the routes that ask for no more than this.
    routes: Vec<usize>,
    /// By the next byte of this segment, in order.
    bytes: Vec<(u8, Self)>,
    /// Whatever the rest of this segment is.
    next_segment: Option<Box<Self>>,
}

impl Shortlist {
    pub fn new(routes: &[Arc<Route>]) -> Self {
        let mut root = Self::default();
        let mut size = 0;
        for (index, route) in routes.iter().enumerate() {
            let Some(matcher) = &route.matcher else { continue };
            if size >= MAX_BYTES {
                root.routes.push(index);
                continue;
            }
            let hosts = matcher.whole_hosts().filter(|hosts| hosts.len() <= MAX_HOSTS);
            for host in hosts.unwrap_or(&[String::new()]) {
                let starts = matcher.segment_starts().into_iter().take(MAX_SEGMENTS);
                let node = starts.fold(root.grow(host, &mut size), |node, start| {
                    node.next_segment.get_or_insert_default().grow(&start, &mut size)
                });
                node.routes.push(index);
            }
        }
        root
    }

    /// Adds the index of every route that might fit, and some that do not. `host` is asked for only if it matters.
    pub fn gather<'a>(
        &self,
        host: impl Fn() -> &'a String,
        segments: &[impl AsRef<str>],
        found: &mut Vec<usize>,
    ) {
        self.descend(if self.bytes.is_empty() { "" } else { host() }, segments, found);
    }

    fn descend(&self, segment: &str, later: &[impl AsRef<str>], found: &mut Vec<usize>) {
        let mut node = self;
        let mut bytes = segment.bytes();
        loop {
            found.extend(&node.routes);
            if let Some(next) = &node.next_segment
                && let [first, rest @ ..] = later
            {
                next.descend(&fold_case(first.as_ref()), rest, found);
            }
            let Some(Ok(at)) = bytes.next().map(|byte| node.position(byte)) else { return };
            node = &node.bytes[at].1;
        }
    }

    fn grow(&mut self, start: &str, size: &mut usize) -> &mut Self {
        start.bytes().take(MAX_SEGMENT_BYTES).fold(self, |node, byte| {
            let at = node.position(byte).unwrap_or_else(|at| {
                *size += 1;
                node.bytes.reserve_exact(1);
                node.bytes.insert(at, (byte, Self::default()));
                at
            });
            &mut node.bytes[at].1
        })
    }

    fn position(&self, byte: u8) -> Result<usize, usize> {
        self.bytes.binary_search_by_key(&byte, |(known, _)| *known)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::policy::Policy;

    fn size(node: &Shortlist) -> usize {
        let below = node.bytes.iter().map(|(_, it)| 1 + size(it));
        below.chain(node.next_segment.as_deref().map(size)).sum()
    }

    #[test]
    fn a_full_tree_stops_growing_and_loses_no_route() {
        let segments = |at: usize| vec![format!("{at:x<MAX_SEGMENT_BYTES$}"); MAX_SEGMENTS];
        let hosts = ["a.test", "b.test", "c.test", "d.test"];
        let routes = Vec::from_iter((0..300).map(|at| {
            let path = format!("/{}", segments(at).join("/"));
            json!({"name": format!("r{at}"), "match": {"hosts": hosts, "path": path}})
        }));
        let policy = Policy::parse(&json!({"routes": routes}).to_string(), &|_| None).unwrap();

        let one_route = MAX_HOSTS * MAX_SEGMENTS * MAX_SEGMENT_BYTES;
        assert!((MAX_BYTES..MAX_BYTES + one_route).contains(&size(&policy.shortlist)));
        let host = "c.test".to_owned();
        for at in 0..routes.len() {
            let mut found = Vec::new();
            policy.shortlist.gather(|| &host, &segments(at), &mut found);
            assert!(found.contains(&at), "{at}");
        }
    }
}
