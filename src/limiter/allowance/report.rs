//! Stores a report of admissions, with one call of `report.lua` for each place.

use std::collections::{BTreeMap, HashMap};

use nilgate_engine::base::{Key, KeyHasher};
use nilgate_engine::meter::Counter;
use nilgate_engine::protocol::{
    AdmissionReport, Batch, Change, MAX_REPORT_AGE_MS, MEMBER_LIFE_MS, ReportReceipt,
};
use redis::Value;
use tokio::time::Instant;

use super::{PATIENCE, short_name};
use crate::redis::keys::{self, Cell};
use crate::redis::lua::{self, Call, six_bytes};
use crate::redis::{Place, Store};

/// One count's admissions, as indexes into the report's.
type Admissions = Vec<u16>;

/// Answers a validated report.
pub async fn store(store: &Store, report: &AdmissionReport) -> ReportReceipt {
    let places = by_place(store, report);
    let calls = Vec::from_iter(places.iter().map(|(place, counts)| call(report, *place, counts)));
    let replies = store.run(&calls, Instant::now() + PATIENCE).await;
    let mut high = Vec::new();
    for (counts, reply) in places.values().zip(replies) {
        let Some(Ok(positions)) = reply.map(redis::from_redis_value::<Vec<usize>>) else {
            return ReportReceipt::default();
        };
        for position in positions {
            high.extend(counts.get(position.wrapping_sub(1)).and_then(|admissions| admissions.first()));
        }
    }
    ReportReceipt { is_stored: true, high }
}

/// Has the reports of earlier admissions dropped, for the counts that an operator's `batch` resets. Returns whether
/// Redis answered. A full Redis takes no such note, and no reports either.
pub async fn note_resets(store: &Store, batch: &Batch, deadline: Instant) -> bool {
    let place = store.placer();
    let mut names = BTreeMap::<Place, Vec<u8>>::new();
    for reset in batch.settlements.iter().filter(|it| it.change == Change::Reset) {
        let counter = digest(&batch.counters[usize::from(reset.counter)]);
        names.entry(place(reset.key)).or_default().extend(short_name(reset.key.within(counter)));
    }
    let calls = Vec::from_iter(names.into_iter().map(|(place, names)| Call {
        script: &lua::RESETS,
        keys: vec![resets_key(&batch.namespace, place)],
        arguments: vec![MAX_REPORT_AGE_MS.to_string().into_bytes(), names],
    }));
    store.run(&calls, deadline).await.iter().all(|reply| matches!(reply, Some(Value::Int(_))))
}

fn by_place(store: &Store, report: &AdmissionReport) -> BTreeMap<Place, Vec<Admissions>> {
    let place = store.placer();
    let mut places = BTreeMap::<Place, Vec<Admissions>>::new();
    let mut positions = HashMap::with_capacity(report.admissions.len());
    for (index, admission) in (0..).zip(&report.admissions) {
        let counts = places.entry(place(admission.key)).or_default();
        let cell = Cell::of(&report.counters[usize::from(admission.counter)], admission.key);
        let position = *positions.entry(cell).or_insert(counts.len());
        if position == counts.len() {
            counts.push(Vec::new());
        }
        counts[position].push(index);
    }
    places
}

fn call(report: &AdmissionReport, place: Place, counts: &[Admissions]) -> Call {
    let namespace = &report.namespace;
    let mut keys = vec![
        keys::notes(namespace, "receipts", place.unwrap_or(report.sender)),
        resets_key(namespace, place),
    ];
    // The counters that this call uses, each with its digest.
    let mut counters = Vec::<(u16, Key)>::new();
    let mut packed = Vec::with_capacity(20 * counts.len());
    for admissions in counts {
        let first = report.admissions[usize::from(admissions[0])];
        let counter = &report.counters[usize::from(first.counter)];
        let position = counters.iter().position(|(index, _)| *index == first.counter).unwrap_or_else(|| {
            counters.push((first.counter, digest(counter)));
            counters.len() - 1
        });
        keys.push(Cell::of(counter, first.key).redis_key(namespace));
        packed.extend(short_name(first.key.within(counters[position].1)));
        packed.extend((position as u16 + 1).to_be_bytes());
        packed.extend((admissions.len() as u16).to_be_bytes());
        for admission in admissions.iter().map(|index| report.admissions[usize::from(*index)]) {
            packed.extend(admission.cost.to_be_bytes());
            packed.extend(admission.age_ms.to_be_bytes());
        }
    }

    let meters = Vec::from_iter(counters.iter().map(|(index, _)| report.counters[usize::from(*index)].meter));
    // The report may come again for as long as any of its admissions counts.
    let longest_ms = meters.iter().map(|meter| meter.window_ms).max().unwrap_or(0);
    let receipt_ms = longest_ms.min(MAX_REPORT_AGE_MS) + MEMBER_LIFE_MS;
    let mut program = Vec::from_iter(short_name(report.sender));
    program.extend(report.number.to_be_bytes());
    program.extend((receipt_ms as u32).to_be_bytes());
    program.extend((meters.len() as u16).to_be_bytes());
    for meter in meters {
        program.extend(keys::kind(meter.algorithm).as_bytes());
        program.extend(meter.limit.to_be_bytes());
        program.extend(six_bytes(meter.window_ms));
    }
    program.extend(packed);
    Call { script: &lua::REPORT, keys, arguments: vec![program] }
}

/// On one server there is one list for the whole namespace.
fn resets_key(namespace: &str, place: Place) -> String {
    keys::notes(namespace, "resets", place.unwrap_or_default())
}

fn digest(counter: &Counter) -> Key {
    KeyHasher::unkeyed().part(counter.meter.algorithm as u8, counter.name.as_bytes()).finish()
}
