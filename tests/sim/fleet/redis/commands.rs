//! The commands that the limiter's scripts call, on strings and streams. Any other fails the test.

use std::collections::{BTreeMap, VecDeque};

use redis::Value;

/// The two halves of an entry's ID.
type EntryId = (u64, u64);
type Entry = (EntryId, Vec<Vec<u8>>);

#[derive(Default)]
pub struct Keyspace {
    pub now_ms: u64,
    /// Stands in for each stream's own cap, if it is lower.
    pub longest_stream: Option<usize>,
    strings: BTreeMap<Vec<u8>, Vec<u8>>,
    streams: BTreeMap<Vec<u8>, VecDeque<Entry>>,
    expiries_ms: BTreeMap<Vec<u8>, u64>,
    last_id: EntryId,
}

impl Keyspace {
    /// Loses every key with `part` in its name, as an eviction or a failover may.
    pub fn lose(&mut self, part: &str) {
        let keys = Vec::from_iter(self.strings.keys().chain(self.streams.keys()).cloned());
        for key in keys.iter().filter(|key| text(key).contains(part)) {
            self.remove(key);
        }
    }

    pub fn call(&mut self, words: &[Vec<u8>]) -> Value {
        let name = text(&words[0]);
        let keys = if name == "MGET" { &words[1..] } else { words.get(1..2).unwrap_or_default() };
        for key in keys {
            if self.expiries_ms.get(key).is_some_and(|at_ms| *at_ms < self.now_ms) {
                self.remove(key);
            }
        }
        match (name, &words[1..]) {
            ("TIME", []) => Value::Array(
                [self.now_ms / 1000, self.now_ms % 1000 * 1000].map(|part| bulk(part.to_string())).into(),
            ),
            ("INFO", _) => bulk(format!("master_replid:{:040}\r\nmaster_replid2:0\r\n", 1)),
            ("GET", [key]) => self.get(key),
            ("MGET", keys) => Value::Array(keys.iter().map(|key| self.get(key)).collect()),
            ("SET", [key, value, life @ ..]) => {
                self.remove(key);
                self.strings.insert(key.clone(), value.clone());
                if let [unit, life_ms] = life {
                    assert_eq!(text(unit), "PX");
                    self.expire(key, number(life_ms));
                }
                Value::Okay
            }
            ("DEL", [key]) => Value::Int(self.remove(key).into()),
            ("EXISTS", [key]) => Value::Int(self.exists(key).into()),
            ("PEXPIRE", [key, life_ms]) => Value::Int(self.expire(key, number(life_ms)).into()),
            ("PTTL", [key]) => Value::Int(match self.expiries_ms.get(key) {
                Some(at_ms) => (at_ms - self.now_ms) as i64,
                None if self.exists(key) => -1,
                None => -2,
            }),
            ("XADD", [key, option, ..]) if text(option) == "NOMKSTREAM" && !self.exists(key) => Value::Nil,
            ("XADD", [key, id, fields @ ..]) if text(id) == "*" => {
                self.last_id = (self.now_ms, 0).max((self.last_id.0, self.last_id.1 + 1));
                self.streams.entry(key.clone()).or_default().push_back((self.last_id, fields.to_vec()));
                bulk(id_text(self.last_id))
            }
            ("XADD", [key, id, fields @ ..]) => {
                let stream = self.streams.entry(key.clone()).or_default();
                assert!(stream.back().is_none_or(|(last, _)| *last < entry_id(id)), "an ID must rise");
                stream.push_back((entry_id(id), fields.to_vec()));
                bulk(id.clone())
            }
            ("XLEN", [key]) => Value::Int(self.streams.get(key).map_or(0, |stream| stream.len() as i64)),
            ("XRANGE", [key, first, last, _, count]) => self.range(key, first, last, false, number(count)),
            ("XREVRANGE", [key, last, first, _, count]) => self.range(key, first, last, true, number(count)),
            ("XTRIM", [key, rule, .., bound]) => {
                let Some(stream) = self.streams.get_mut(key) else { return Value::Int(0) };
                let count = match text(rule) {
                    "MINID" => stream.partition_point(|(id, _)| *id < entry_id(bound)),
                    _ => stream.len().saturating_sub(
                        self.longest_stream.unwrap_or(usize::MAX).min(number(bound) as usize),
                    ),
                };
                Value::Int(stream.drain(..count).count() as i64)
            }
            _ => panic!("the simulated Redis has no such {name}"),
        }
    }

    fn get(&self, key: &[u8]) -> Value {
        self.strings.get(key).cloned().map_or(Value::Nil, Value::BulkString)
    }

    fn exists(&self, key: &[u8]) -> bool {
        self.strings.contains_key(key) || self.streams.contains_key(key)
    }

    fn remove(&mut self, key: &[u8]) -> bool {
        self.expiries_ms.remove(key);
        self.strings.remove(key).is_some() || self.streams.remove(key).is_some()
    }

    fn expire(&mut self, key: &[u8], life_ms: u64) -> bool {
        if life_ms == 0 || !self.exists(key) {
            return self.remove(key);
        }
        self.expiries_ms.insert(key.into(), self.now_ms + life_ms);
        true
    }

    fn range(&self, key: &[u8], first: &[u8], last: &[u8], is_reversed: bool, count: u64) -> Value {
        let Some(stream) = self.streams.get(key) else { return Value::Array(Vec::new()) };
        let start = match first.strip_prefix(b"(") {
            Some(passed) => stream.partition_point(|(id, _)| *id <= entry_id(passed)),
            None => stream.partition_point(|(id, _)| *id < entry_id(first)),
        };
        let end = stream.partition_point(|(id, _)| *id <= entry_id(last));
        let reply = |(id, fields): &Entry| {
            Value::Array(vec![bulk(id_text(*id)), Value::Array(fields.iter().cloned().map(bulk).collect())])
        };
        let entries = stream.range(start..end.max(start));
        if is_reversed {
            Value::Array(entries.rev().take(count as usize).map(reply).collect())
        } else {
            Value::Array(entries.take(count as usize).map(reply).collect())
        }
    }
}

fn entry_id(word: &[u8]) -> EntryId {
    match text(word) {
        "-" => (0, 0),
        "+" => (u64::MAX, u64::MAX),
        id => {
            let (at_ms, sequence) = id.split_once('-').unwrap_or((id, "0"));
            (at_ms.parse().unwrap(), sequence.parse().unwrap())
        }
    }
}

fn id_text((at_ms, sequence): EntryId) -> String {
    format!("{at_ms}-{sequence}")
}

fn bulk(bytes: impl Into<Vec<u8>>) -> Value {
    Value::BulkString(bytes.into())
}

fn text(word: &[u8]) -> &str {
    str::from_utf8(word).unwrap()
}

fn number(word: &[u8]) -> u64 {
    text(word).parse().unwrap()
}
