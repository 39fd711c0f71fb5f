//! Looks in the table for a sample of the refused IDs, and publishes the backfills and renames among them.

use tracing::warn;

use super::Job;
use crate::database::{Connection, Table, is_lasting_refusal};

/// Takes the sample that waits in Redis, and returns those of it that the table has.
pub async fn find_suspects(
    job: &Job<'_>,
    connection: &mut Connection,
    table: &Table,
) -> anyhow::Result<Vec<String>> {
    let suspects = job.target.catalog.suspects(&job.target.index);
    let entries = suspects.page("-").await?;
    if entries.is_empty() {
        return Ok(Vec::new());
    }
    suspects.delete(&entries).await?;
    let ids = Vec::from_iter(entries.iter().flat_map(|entry| entry.values("id")));
    match table.find(connection, &ids).await {
        // A client chose these, and a database in another encoding refuses text that it cannot hold.
        Err(error) if is_lasting_refusal(&error) => {
            table.find(connection, &Vec::from_iter(ids.into_iter().filter(|id| id.is_ascii()))).await
        }
        found => found,
    }
}

/// Publishes what the index still lacks of `found`. A round must have run since, or a new row would count as missed.
pub async fn mend(job: &Job<'_>, found: &[String]) -> anyhow::Result<()> {
    let target = job.target;
    let held = target.catalog.holds(&target.index, found).await?;
    let missed = Vec::from_iter(
        found.iter().zip(held).filter(|(_, held)| *held == Some(false)).map(|(id, _)| id.clone()),
    );
    let Some(first) = missed.first() else { return Ok(()) };
    target.catalog.publish(&target.index, &missed, None).await?;
    warn!(
        "published {} refused IDs that the table has, such as {first:?}: a backfill, a rename, or a commit later than --lag",
        missed.len()
    );
    let manifest = target.catalog.manifest(&target.index).await?.manifest;
    target
        .catalog
        .amend_unless_reloaded(&target.index, &manifest, |it| it.mended += missed.len() as u64)
        .await
}
