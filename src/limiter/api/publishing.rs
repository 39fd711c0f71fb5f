//! What an application sends to publish IDs.

use nilgate_engine::protocol::is_name;
use serde::Deserialize;
use serde_json::Value;

use super::validate::Invalid;
use crate::index::{MAX_PUBLISHED_IDS, read_id, read_watermark};

/// The body of the call. Unknown fields are refused, or a misspelt one would silently publish nothing.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PublishRequest {
    #[serde(default)]
    ids: Vec<Value>,
    watermark: Option<Value>,
}

impl PublishRequest {
    /// The IDs and the watermark. `names` are the namespace and the index.
    pub fn read(self, names: &[String]) -> Result<(Vec<String>, Option<u64>), Invalid> {
        if self.ids.len() > MAX_PUBLISHED_IDS {
            return Err(Invalid::TooLarge(format!(
                "{} IDs; the most is {MAX_PUBLISHED_IDS}",
                self.ids.len()
            )));
        }
        if !names.iter().all(|name| is_name(name)) {
            return Err(Invalid::Malformed(
                "the path must name a namespace and an index of the policy".into(),
            ));
        }
        let ids = self.ids.iter().map(read_id).collect::<Result<_, _>>().map_err(Invalid::Malformed)?;
        let watermark_ms = self.watermark.map(read_watermark).transpose().map_err(Invalid::Malformed)?;
        Ok((ids, watermark_ms))
    }
}
