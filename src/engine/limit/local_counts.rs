//! This Envoy's own counts: the whole truth with no limiter, and otherwise what it has seen of the limiter's.

use serde::{Deserialize, Serialize};

use super::charge::PendingCharge;
use super::last_refusal::{LastRefusal, LocalStanding};
use crate::base::{Key, Time};
use crate::meter::{Meter, Take};
use crate::protocol::{Change, Verdict};
use crate::state::{Keep, Store, Table};

/// How far a record may be ahead of the clock. Workers read the clock a moment before they write, but a greater lead
/// means that it was set back.
const MAX_LEAD_MS: u64 = 1000;

pub struct LocalCounts(Table<Record>);

#[derive(Default, Serialize, Deserialize)]
struct Record {
    #[serde(with = "serde_bytes")]
    state: Vec<u8>,
    /// When it was last charged. This keeps the state's times in order, so that a refund finds its charge.
    spent_ms: u64,
    refusal: Option<LastRefusal>,
    /// It has been refused here since its last charge.
    is_pressing: bool,
}

impl LocalCounts {
    pub fn new(store: &Store) -> Self {
        Self(Table::new(store, "counters", "counter_evicted"))
    }

    /// Decides as the limiter would.
    pub fn decide(&self, charges: &[PendingCharge], now: Time) -> Verdict {
        // A charge checks for room itself, so a lone one needs no check beforehand.
        let is_alone = matches!(charges, [only] if !only.peek);
        let waits_ms =
            if is_alone { vec![0] } else { charges.iter().map(|charge| self.check(charge, now)).collect() };
        let mut verdict = Verdict { waits_ms, at_ms: vec![0; charges.len()], ..Verdict::default() };
        for (index, charge) in charges.iter().enumerate() {
            if !charge.is_spent(charges, &verdict) {
                continue;
            }
            match self.try_spend(charge, now) {
                Ok((at_ms, delay_ms)) => {
                    verdict.at_ms[index] = at_ms;
                    if charge.can_refuse() {
                        verdict.delay_ms = verdict.delay_ms.max(delay_ms);
                    }
                }
                // It is alone, or another worker took the room since it was checked.
                Err(wait_ms) => {
                    let earlier = charges[..index].iter().zip(&verdict.at_ms);
                    for (earlier, at_ms) in earlier.filter(|(it, _)| it.group == charge.group && !it.peek) {
                        self.settle(earlier, Change::Refund(*at_ms), now);
                    }
                    verdict.waits_ms[index] = wait_ms;
                }
            }
        }
        if charges.iter().any(|charge| charge.meter().low > 0) {
            verdict.left = charges.iter().map(|charge| self.left(charge, now)).collect();
        }
        verdict
    }

    /// How long `charge` must wait; 0 if it fits. It spends nothing, but notes a refusal.
    fn check(&self, charge: &PendingCharge, now: Time) -> u64 {
        self.0.update_in(charge.limit.table_id, charge.table_key(), now, |record| {
            let wait_ms = record.wait_ms(charge, now);
            let keep = if wait_ms > 0 { record.press(charge.meter(), now) } else { None };
            (keep, wait_ms)
        })
    }

    /// Spends `charge` if it fits, and returns its time and its delay. The error is how long it must wait.
    fn try_spend(&self, charge: &PendingCharge, now: Time) -> Result<(u64, u64), u64> {
        let meter = charge.meter();
        self.0.update_in(charge.limit.table_id, charge.table_key(), now, |record| {
            let wait_ms = record.wait_ms(charge, now);
            if wait_ms > 0 {
                return (record.press(meter, now), Err(wait_ms));
            }
            let delay_ms = record.spend(meter, charge.take, now);
            (Some(record.keep(meter, now)), Ok((record.spent_ms, delay_ms)))
        })
    }

    /// What is left of the charge's limit, if that is low.
    fn left(&self, charge: &PendingCharge, now: Time) -> Option<u32> {
        let record = self.0.get(charge.table_key(), now);
        charge.meter().left(&record.state, record.clock_ms(now))
    }

    pub fn standing(&self, charge: &PendingCharge, now: Time) -> LocalStanding {
        let record = self.0.get(charge.table_key(), now);

        // The clock has been set back, so the record's waits are too long.
        if record.latest_ms() >= now.ms() + MAX_LEAD_MS {
            return LocalStanding::default();
        }
        LocalStanding {
            refusal: record.refusal,
            counted_ms: charge.meter().wait_ms(&record.state, record.clock_ms(now), charge.take),
            is_pressing: record.is_pressing,
        }
    }

    pub fn forget(&self, entry: Key, now: Time) {
        self.0.update(entry, now, |_| (Some(Keep { worth: 0, until_ms: 0 }), ()));
    }

    /// Notes what the limiter decided, and returns the local time of each charge.
    pub fn record(&self, charges: &[PendingCharge], verdict: &Verdict, now: Time) -> Vec<u64> {
        let mut times_ms = Vec::with_capacity(charges.len());
        for (index, charge) in charges.iter().enumerate() {
            let meter = charge.meter();
            let refusal = LastRefusal::of(charge, index, verdict, now);
            let spent_ms = self.0.update_in(charge.limit.table_id, charge.table_key(), now, |record| {
                let mut changed = record.note(charge, refusal, verdict.wait_ms(index) == 0, now);
                if charge.is_spent(charges, verdict) {
                    record.spend(meter, charge.take, now);
                    changed = true;
                }
                let keep = if changed { Some(record.keep(meter, now)) } else { None };
                (keep, record.spent_ms)
            });
            times_ms.push(spent_ms);
        }
        times_ms
    }

    pub fn settle(&self, charge: &PendingCharge, change: Change, now: Time) {
        let meter = charge.meter();
        self.0.update_in(charge.limit.table_id, charge.table_key(), now, |record| {
            match change {
                Change::Spend => _ = record.spend(meter, charge.take, now),
                Change::Refund(at_ms) => {
                    record.rewind(meter, now);
                    let clock_ms = record.clock_ms(now);
                    meter.refund(&mut record.state, clock_ms, at_ms, charge.take);
                    record.refusal = None;
                }
                Change::Reset => *record = Record::default(),
            }
            (Some(record.keep(meter, now)), ())
        });
    }

    /// Counts an event, and returns whether `meter` is now full. `owner` is the table ID of the gate that counts.
    pub fn strike(&self, owner: Key, key: Key, meter: &Meter, cost: u32, now: Time) -> bool {
        self.0.update_in(owner, key, now, |record| {
            record.spend(meter, Take { cost, item: 0 }, now);
            let is_full = meter.wait_ms(&record.state, record.spent_ms, Take { cost: 1, item: 0 }) > 0;
            (Some(record.keep(meter, now)), is_full)
        })
    }
}

impl Record {
    /// When it was last charged or refused.
    fn latest_ms(&self) -> u64 {
        self.spent_ms.max(self.refusal.map_or(0, |refusal| refusal.at_ms))
    }

    /// The time to count by: `now`, or that of the last charge if it is a little ahead.
    fn clock_ms(&self, now: Time) -> u64 {
        if (now.ms()..now.ms() + MAX_LEAD_MS).contains(&self.spent_ms) { self.spent_ms } else { now.ms() }
    }

    /// Follows a clock that has stepped back. A small lead is disorder between workers, and is waited out.
    /// The spends of that wait all count as its last, so it must be short beside the window.
    fn rewind(&mut self, meter: &Meter, now: Time) {
        if self.latest_ms() >= now.ms() + MAX_LEAD_MS.min(meter.window_ms.div_ceil(4)) {
            meter.rewind(&mut self.state, now.ms());
            self.spent_ms = self.spent_ms.min(now.ms());
            self.refusal = self.refusal.map(|refusal| refusal.rewound(now));
            // So that a refusal stores the record too.
            self.is_pressing = false;
        }
    }

    fn wait_ms(&mut self, charge: &PendingCharge, now: Time) -> u64 {
        self.rewind(charge.meter(), now);
        let refused_ms = self.refusal.map_or(0, |refusal| refusal.wait_ms(charge, now));
        charge.meter().wait_ms(&self.state, self.clock_ms(now), charge.take).max(refused_ms)
    }

    /// Notes a refusal. Only the first since a charge needs to be stored.
    fn press(&mut self, meter: &Meter, now: Time) -> Option<Keep> {
        if self.is_pressing {
            return None;
        }
        self.is_pressing = true;
        Some(self.keep(meter, now))
    }

    fn spend(&mut self, meter: &Meter, take: Take, now: Time) -> u64 {
        self.rewind(meter, now);
        self.spent_ms = self.clock_ms(now);
        self.is_pressing = false;
        meter.spend(&mut self.state, self.spent_ms, take)
    }

    /// Takes in the limiter's verdict on `charge`, and returns whether the record changed.
    fn note(&mut self, charge: &PendingCharge, refusal: Option<LastRefusal>, fits: bool, now: Time) -> bool {
        if refusal.is_some() && !self.refusal.is_some_and(|known| known.outranks(charge, now)) {
            self.refusal = refusal;
            return true;
        }
        // Only a refund or a reset ends a refusal early. On any other limit, this verdict is the older of the two.
        let may_have_ended = charge.meter().refundable || !charge.limit.reset_on.is_empty();
        fits && may_have_ended && self.refusal.take_if(|known| known.wait_ms(charge, now) > 0).is_some()
    }

    /// How long the record is kept, and its worth. Refused keys are worth most, then those near their limits, so that
    /// a flood of new keys frees no abuser.
    fn keep(&self, meter: &Meter, now: Time) -> Keep {
        let refused_until_ms = self.refusal.map_or(0, |refusal| refusal.until_ms);
        let used = meter.used(&self.state, self.clock_ms(now));
        let share = (used * 200).checked_div(meter.capacity().into()).unwrap_or(0).min(200);
        let worth = if self.is_pressing || refused_until_ms > now.ms() {
            Keep::REFUSED
        } else {
            (share + used.min(50)) as u8
        };
        Keep { worth, until_ms: meter.expires_ms(&self.state).max(refused_until_ms) }
    }
}
