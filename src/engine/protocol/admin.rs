//! What operators ask and do.

use serde::{Deserialize, Serialize};

use super::{Batch, Mark, Verdict};
use crate::adaptive::{Outlook, Report};
use crate::audit::Event;
use crate::key::Key;

/// What an operator wants to know. It changes nothing: every charge must [`Charge::peek`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Lookup {
    pub batch: Batch,
    /// Finds the live marks that name any of these.
    pub subjects: Vec<Key>,
    pub reports: Vec<Report>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Found {
    pub verdicts: Vec<Option<Verdict>>,
    pub marks: Vec<Mark>,
    pub outlooks: Vec<Option<Outlook>>,
}

/// What an operator does. It can be repeated with no harm.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Act {
    /// Only its settlements are applied.
    pub batch: Batch,
    pub publish: Vec<Mark>,
    pub event: Event,
}
