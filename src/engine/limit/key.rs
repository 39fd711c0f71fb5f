//! Reads the key that a limit or a ban knows a client by.

use crate::base::{Grouping, KeyHasher, Outcome, Problem};
use crate::policy::OnMissing;
use crate::request::{MAX_COOKIE_COPIES, Reader, Source, Value};

pub struct KeyReader<'a, 'r> {
    reader: &'r Reader<'a>,
    on_missing: OnMissing,
    has_missed: bool,
}

impl<'a, 'r> KeyReader<'a, 'r> {
    pub fn new(reader: &'r Reader<'a>, on_missing: OnMissing) -> Self {
        Self { reader, on_missing, has_missed: false }
    }

    /// The request's keys. There is one, but for repeated cookies and values with other readings, and none if a part
    /// is missing and skipped.
    pub fn keys(
        &mut self,
        parts: &[Source],
        mut seen: impl FnMut(&Value<'_>),
    ) -> Result<Vec<KeyHasher>, Problem> {
        let mut keys = vec![self.reader.hasher()];
        for part in parts {
            let mut values = self.values(part)?;
            values.extend(Vec::from_iter(values.iter().flat_map(Value::in_other_readings)));
            for value in &values {
                seen(value);
            }
            // The usual case, which needs no new list.
            if let [value] = values.as_slice() {
                for key in &mut keys {
                    *key = value.extend(*key);
                }
                continue;
            }
            keys = keys.iter().flat_map(|key| values.iter().map(|value| value.extend(*key))).collect();
            if keys.len() > MAX_COOKIE_COPIES {
                return Err(Problem::conflict(part));
            }
        }
        Ok(keys)
    }

    /// What was done about a missing value, if there has been one.
    pub(super) fn missing(&self) -> Option<Outcome> {
        if !self.has_missed {
            return None;
        }
        match self.on_missing {
            OnMissing::Ip => Some(Outcome::MissingByIp),
            OnMissing::Reject | OnMissing::Skip => Some(Outcome::MissingSkipped),
        }
    }

    pub(super) fn values(&mut self, source: &Source) -> Result<Vec<Value<'a>>, Problem> {
        let values = self.reader.names(source)?;
        if !values.is_empty() {
            return Ok(values);
        }
        self.has_missed = true;
        match self.on_missing {
            OnMissing::Reject => Err(Problem::missing(source)),
            OnMissing::Ip => Ok(vec![self.reader.address(Grouping::CLIENT)]),
            OnMissing::Skip => Ok(values),
        }
    }
}
