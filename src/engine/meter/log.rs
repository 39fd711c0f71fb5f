//! Costs by time, oldest first: six bytes of time in milliseconds, then four of cost.

pub const ENTRY_BYTES: usize = 10;

pub type LogEntry = [u8; ENTRY_BYTES];

/// The entries that count for `life_ms` and still do, as time and cost.
pub fn live(log: &[u8], life_ms: u64, now_ms: u64) -> impl ExactSizeIterator<Item = (u64, u64)> + Clone {
    let entries = log.as_chunks().0;
    let first = entries.partition_point(|entry| read(entry).0 + life_ms <= now_ms);
    entries[first..].iter().map(read).map(|(at_ms, cost)| (at_ms, cost.into()))
}

pub fn keep_newest(log: &mut Vec<u8>, count: usize) {
    log.drain(..log.len().saturating_sub(count * ENTRY_BYTES));
}

pub fn prune(log: &mut Vec<u8>, life_ms: u64, now_ms: u64) {
    let count = live(log, life_ms, now_ms).len();
    keep_newest(log, count);
}

/// Adds a cost. A time that is not after the newest entry's joins that entry, so the log stays in order.
pub fn add(log: &mut Vec<u8>, at_ms: u64, cost: u32) {
    if cost == 0 {
        return;
    }
    match log.as_chunks_mut().0.last_mut() {
        Some(last) if read(last).0 >= at_ms => *last = write(read(last).0, read(last).1.saturating_add(cost)),
        _ => log.extend(write(at_ms, cost)),
    }
}

/// Takes `cost` off the entry at `at_ms`. Returns whether there was one.
pub fn remove(log: &mut Vec<u8>, at_ms: u64, cost: u32) -> bool {
    let entries = log.as_chunks_mut().0;
    let Some(index) = entries.iter().rposition(|entry| read(entry).0 == at_ms) else { return false };
    match read(&entries[index]).1.saturating_sub(cost) {
        0 => drop(log.drain(index * ENTRY_BYTES..(index + 1) * ENTRY_BYTES)),
        left => entries[index] = write(at_ms, left),
    }
    true
}

/// The time of the last entry; 0 if there is none. Entries are `N` bytes, and each starts as a log's does.
pub fn newest_ms<const N: usize>(entries: &[u8]) -> u64 {
    let newest = entries.as_chunks::<N>().0.last().and_then(|entry| entry.first_chunk());
    newest.map_or(0, |entry| read(entry).0)
}

/// Makes every entry older by the same amount, so that the newest is not after `to_ms`.
pub fn rewind<const N: usize>(entries: &mut [u8], to_ms: u64) {
    let lead_ms = newest_ms::<N>(entries).saturating_sub(to_ms);
    for entry in entries.as_chunks_mut::<N>().0.iter_mut().filter_map(|entry| entry.first_chunk_mut()) {
        let (at_ms, cost) = read(entry);
        *entry = write(at_ms.saturating_sub(lead_ms), cost);
    }
}

pub fn expires_ms(log: &[u8], life_ms: u64) -> u64 {
    log.as_chunks().0.last().map_or(0, |last| read(last).0 + life_ms)
}

pub fn read(&[a, b, c, d, e, f, cost @ ..]: &LogEntry) -> (u64, u32) {
    (u64::from_be_bytes([0, 0, a, b, c, d, e, f]), u32::from_be_bytes(cost))
}

pub fn write(at_ms: u64, cost: u32) -> LogEntry {
    let [_, _, a, b, c, d, e, f] = at_ms.to_be_bytes();
    let [g, h, i, j] = cost.to_be_bytes();
    [a, b, c, d, e, f, g, h, i, j]
}
