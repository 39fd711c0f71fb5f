//! How proxy-wasm passes a map: a count, the lengths of each name and value, then each with a NUL after it.

/// Reads a map without copying it. `None` if `bytes` is not one.
pub fn decode(bytes: &[u8]) -> Option<Vec<(&[u8], &[u8])>> {
    let (count, rest) = bytes.split_first_chunk()?;
    let count = u32::from_le_bytes(*count) as usize;
    let (lengths, mut text) = rest.split_at_checked(count.checked_mul(8)?)?;
    let mut take = |length: [u8; 4]| {
        let (item, rest) = text.split_at_checked(u32::from_le_bytes(length) as usize)?;
        text = rest.get(1..)?;
        Some(item)
    };
    let mut pairs = Vec::with_capacity(count);
    for [name, value] in lengths.as_chunks().0.as_chunks().0 {
        pairs.push((take(*name)?, take(*value)?));
    }
    Some(pairs)
}

pub fn encode(pairs: &[(&str, impl AsRef<str>)]) -> Vec<u8> {
    let items = || pairs.iter().flat_map(|(name, value)| [name.as_bytes(), value.as_ref().as_bytes()]);
    let mut bytes = Vec::with_capacity(4 + items().map(|item| item.len() + 5).sum::<usize>());
    bytes.extend((pairs.len() as u32).to_le_bytes());
    for item in items() {
        bytes.extend((item.len() as u32).to_le_bytes());
    }
    for item in items() {
        bytes.extend_from_slice(item);
        bytes.push(0);
    }
    bytes
}
