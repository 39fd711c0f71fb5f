//! Reads the key that a limit or a ban knows a client by.

use crate::base::{Grouping, KeyHasher, Problem};
use crate::policy::OnMissing;
use crate::request::{MAX_COOKIE_COPIES, Reader, Source, Value};

/// Reads the parts of a key.
pub struct KeyReader<'a> {
    pub reader: &'a Reader<'a>,
    pub on_missing: OnMissing,
    pub missing: bool,
}

impl<'a> KeyReader<'a> {
    /// One key, but for repeated cookies and values with other readings; none if a part is missing and skipped.
    pub fn keys(
        &mut self,
        parts: &[Source],
        mut seen: impl FnMut(&Value<'_>),
    ) -> Result<Vec<KeyHasher>, Problem> {
        let mut keys = vec![self.reader.policy.hasher];
        for part in parts {
            let mut values = self.values(part)?;
            values.extend(Vec::from_iter(values.iter().flat_map(Value::in_other_readings)));
            values.iter().for_each(&mut seen);
            if let [value] = values.as_slice() {
                keys.iter_mut().for_each(|key| *key = value.extend(*key));
                continue;
            }
            keys = keys.iter().flat_map(|key| values.iter().map(|value| value.extend(*key))).collect();
            if keys.len() > MAX_COOKIE_COPIES {
                return Err(Problem::conflict(part));
            }
        }
        Ok(keys)
    }

    pub(super) fn values(&mut self, source: &Source) -> Result<Vec<Value<'a>>, Problem> {
        let values = self.reader.names(source)?;
        self.missing |= values.is_empty();
        match self.on_missing {
            OnMissing::Reject if values.is_empty() => Err(Problem::missing(source)),
            OnMissing::Ip if values.is_empty() => Ok(vec![self.reader.address(Grouping::CLIENT)]),
            _ => Ok(values),
        }
    }
}
