//! The tags in force, by client.

use crate::base::{Key, KeyHasher, Time};
use crate::protocol::Tag;
use crate::state::{Keep, Store, Table};

const MAX_TAGS_A_CLIENT: usize = 8;

pub struct TagTable {
    table: Table<Vec<Tag>>,
    namespace: Key,
}

impl TagTable {
    pub fn new(store: &Store, namespace: &str) -> Self {
        let namespace = KeyHasher::new(namespace.as_bytes()).finish();
        Self { table: Table::new(store, "marks", "mark_evicted"), namespace }
    }

    pub fn tags(&self, client: Key, now: Time) -> Vec<Tag> {
        self.table.get(client.within(self.namespace), now)
    }

    /// Adds the tag. Returns false, and changes nothing, if the client has such a tag already.
    pub fn add(&self, client: Key, tag: &Tag, now: Time) -> bool {
        self.add_unless_held(client, tag, now.ms(), now)
    }

    /// Adds the tag, or makes one like it last as long.
    pub fn extend(&self, client: Key, tag: &Tag, now: Time) {
        self.add_unless_held(client, tag, tag.until_ms, now);
    }

    fn add_unless_held(&self, client: Key, tag: &Tag, held_ms: u64, now: Time) -> bool {
        let owner = KeyHasher::unkeyed().part(0, tag.route.as_bytes()).finish();
        self.table.update_in(owner, client.within(self.namespace), now, |tags| {
            if tags.iter().any(|known| known.is_like(tag) && known.until_ms > held_ms) {
                return (None, false);
            }
            tags.retain(|known| known.until_ms > now.ms() && !known.is_like(tag));
            tags.push(tag.clone());
            tags.sort_unstable_by_key(|tag| std::cmp::Reverse(tag.until_ms));
            tags.truncate(MAX_TAGS_A_CLIENT);
            (tags.first().map(|latest| Keep { worth: 0, until_ms: latest.until_ms }), true)
        })
    }
}
