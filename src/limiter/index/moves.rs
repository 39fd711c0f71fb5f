//! Puts every index in doubt when a proxy moves keys between its servers.
//!
//! A proxy that ejects a server sends its keys' writes to another. When the first comes back, its parts still look
//! whole, and lack the IDs that were published meanwhile.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use nilgate_engine::index::Manifest;
use tokio::time::sleep;
use tracing::warn;

use super::Catalog;

const RETRY_AFTER: Duration = Duration::from_millis(100);

impl Catalog {
    /// Waits for keys to move, for ever, and puts every index in doubt each time.
    pub async fn doubt_after_moves(self: Arc<Self>) {
        loop {
            self.store.keys_moved().await;
            warn!("keys have moved between the servers behind Redis's address, so every index is in doubt");
            while self.doubt_all().await.is_err() {
                sleep(RETRY_AFTER).await;
            }
        }
    }

    async fn doubt_all(&self) -> anyhow::Result<()> {
        // The list may itself have moved.
        let mut indexes = BTreeSet::from_iter(self.statuses().into_keys());
        indexes.extend(self.listed().await?);
        for index in &indexes {
            // No Redis has this lineage, so the next load takes a new seal, and one in progress fails.
            self.amend(index, |manifest: &mut Manifest, _| manifest.lineage.clear()).await?;
        }
        Ok(())
    }
}
