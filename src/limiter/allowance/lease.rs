//! One call of `lease.lua`: a worker's closings, and its Envoy's poll.

use nilgate_engine::base::Key;
use nilgate_engine::protocol::{
    Closing, Lease, LeasePoll, LeaseRequest, LeaseResponse, MEMBER_LIFE_MS, WHOLE_SHARE,
};
use redis::Value;
use tokio::time::Instant;

use super::{PATIENCE, short_name};
use crate::console::{Series, Span, Table};
use crate::redis::lua::{self, Call, six_bytes};
use crate::redis::{Store, keys};

/// The most Envoys with a share. Further ones ask every time.
const MAX_MEMBERS: u16 = 128;
/// About how many calls' closings the feed keeps.
const MAX_ENTRIES: u32 = 20_000;
/// How far back statistics show that a namespace has had no traffic. Less a step, that is a day.
const UNUSED_MS: u64 = 47 * 1_800_000;
/// The table outlives the statistics, so that a fleet which has rested has allowances at once.
const TABLE_LIFE_MS: u64 = 25 * 3_600_000;
/// A closing is its entry, and six bytes of life.
const CLOSING_BYTES: usize = 22;
/// The terms of a caller that keeps no reserves.
const NO_TERMS: Key = Key([b'-'; 16]);

/// The lease's numbers in the order of [`read_lease`], and then each entry's position, age and closings.
type Reply = (u64, u32, u64, u64, u64, u8, u64, Vec<Value>);

/// Answers a validated request.
pub async fn exchange(store: &Store, request: &LeaseRequest) -> LeaseResponse {
    let reply = store.run(&[call(request, store.now_ms())], Instant::now() + PATIENCE).await.pop().flatten();
    LeaseResponse { is_stored: reply.is_some(), lease: reply.and_then(read_lease) }
}

/// Notes that an Envoy counts without the reserves. No Envoy has an allowance until its counts have left their windows.
pub async fn note_outsider(store: &Store, namespace: &str, deadline: Instant) {
    let request = LeaseRequest { namespace: namespace.into(), ..LeaseRequest::default() };
    store.run(&[call(&request, store.now_ms())], deadline).await;
}

fn call(request: &LeaseRequest, now_ms: u64) -> Call {
    let LeaseRequest { namespace, closings, poll } = request;
    let mut keys = vec![keys::allowances(namespace, "leases"), keys::allowances(namespace, "closings")];
    if poll.as_ref().is_some_and(|poll| poll.is_first) {
        let steps = Span::Day.steps(now_ms);
        keys.extend(steps.map(|step| Table::series(namespace, Series::Counts, Span::Day, step).key));
    }

    let mut settings = Vec::from(WHOLE_SHARE.to_be_bytes());
    settings.extend((MEMBER_LIFE_MS as u32).to_be_bytes());
    settings.extend(MAX_MEMBERS.to_be_bytes());
    settings.extend(MAX_ENTRIES.to_be_bytes());
    let longest_ms = closings.iter().map(|closing| closing.ttl_ms).max().unwrap_or(0);
    settings.extend([TABLE_LIFE_MS, UNUSED_MS, longest_ms].into_iter().flat_map(six_bytes));

    let packed =
        closings.iter().flat_map(|closing| closing.entry.0.into_iter().chain(six_bytes(closing.ttl_ms)));
    let terms = poll.as_ref().and_then(|poll| poll.terms).unwrap_or(NO_TERMS);
    let arguments =
        vec![settings, packed.collect(), poll.as_ref().map(pack_poll).unwrap_or_default(), terms.0.into()];
    Call { script: &lua::LEASE, keys, arguments }
}

fn pack_poll(poll: &LeasePoll) -> Vec<u8> {
    let mut packed = Vec::from_iter(short_name(poll.envoy));
    packed.extend(poll.number.to_be_bytes());
    packed.extend(poll.using.to_be_bytes());
    packed.extend([poll.epoch, poll.cursor, poll.acknowledged].into_iter().flat_map(six_bytes));
    packed
}

fn read_lease(reply: Value) -> Option<Lease> {
    let (epoch, share, agreed_ms, settled, cursor, more, blind_ms, page): Reply =
        redis::from_redis_value(reply).ok()?;
    let mut closings = Vec::new();
    for entry in page {
        let (position, age_ms, packed): (u64, u64, Vec<u8>) = redis::from_redis_value(entry).ok()?;
        for &[entry @ .., a, b, c, d, e, f] in packed.as_chunks::<CLOSING_BYTES>().0 {
            let ttl_ms = u64::from_be_bytes([0, 0, a, b, c, d, e, f]).saturating_sub(age_ms);
            if ttl_ms > 0 {
                closings.push(Closing { entry: Key(entry), ttl_ms, position });
            }
        }
    }
    Some(Lease { epoch, share, agreed_ms, settled, closings, cursor, more: more != 0, blind_ms })
}
