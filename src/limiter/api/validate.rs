//! Holds callouts to the protocol's limits, so that nothing after this needs to doubt them.

use nilgate_engine::features::adaptive::Series;
use nilgate_engine::id::{MAX_ID_CHARS, is_plausible};
use nilgate_engine::meter::{Algorithm, MAX_ITEMS, MAX_LIMIT, MAX_WINDOW_MS, Meter};
use nilgate_engine::policy::{MAX_OUTLINE_BYTES, MAX_REMEMBER_MS, MAX_STREAK};
use nilgate_engine::protocol::{
    ActRequest, AdmissionReport, AuditEvent, Batch, Change, Charge, FOR_GOOD_MS, Feed, FeedEntry,
    LeaseRequest, LookupRequest, MAX_ACT_ENTRIES, MAX_ADMISSIONS, MAX_BATCH_CHARGES, MAX_CLOSINGS,
    MAX_ENTRY_BYTES, MAX_ENVOY_NAME_BYTES, MAX_NAME_BYTES, MAX_QUESTION_CHARGES, MAX_REPORT_AGE_MS,
    MAX_REPORTED_MISSES, MAX_REPORTS, MAX_SAMPLED_CLIENTS, MAX_STATS_ITEMS, MAX_SYNC_ITEMS, MINUTE_MS,
    QueryTarget, Reserve, SeriesReport, StatsReport, SyncRequest, WHOLE_SHARE, is_name, reserve_of,
};

/// The latest times that Lua can take: as a double, and as six bytes of milliseconds.
const MAX_TIME_US: u64 = 1 << 53;
const MAX_TIME_MS: u64 = (1 << 48) - 1;
const MAX_CURSOR_BYTES: usize = 256;
const MAX_EVENT_BYTES: usize = 4096;

/// Why a message is not accepted, as a sentence for its sender.
#[derive(Debug)]
pub enum Invalid {
    Malformed(String),
    TooLarge(String),
}

type Checked = Result<(), Invalid>;

/// Checks a filter's questions and settlements.
pub fn batch(batch: &Batch) -> Checked {
    queries(batch)?;
    let charges: usize = batch.questions.iter().map(|question| question.charges.len()).sum();
    at_most("counters", batch.counters.len(), MAX_BATCH_CHARGES)?;
    at_most("questions", batch.questions.len(), MAX_BATCH_CHARGES)?;
    at_most("charges and settlements", charges + batch.settlements.len(), MAX_BATCH_CHARGES)?;
    if !batch.counters.is_empty() {
        name("namespace", &batch.namespace)?;
    }
    for counter in &batch.counters {
        name("a counter's name", &counter.name)?;
        meter(&counter.meter)?;
    }

    for settlement in &batch.settlements {
        known_counter(batch, settlement.counter)?;
        if let Change::Refund(at_ms) = settlement.change {
            between("a refund's time", at_ms, 0, MAX_TIME_MS)?;
        }
    }
    for question in &batch.questions {
        at_most("charges in a question", question.charges.len(), MAX_QUESTION_CHARGES)?;
        for charge in &question.charges {
            known_counter(batch, charge.counter)?;
            if charge.reserve != Reserve::None {
                has_reserve(&batch.counters[usize::from(charge.counter)].meter)?;
            }
        }
        spends_once(batch, &question.charges)?;
    }
    Ok(())
}

/// Refuses two spends from one count. All charges are judged before any is spent, so they could overdraw it.
fn spends_once(batch: &Batch, charges: &[Charge]) -> Checked {
    let spent = charges.iter().filter(|charge| !charge.peek).map(|charge| {
        let counter = &batch.counters[usize::from(charge.counter)];
        (charge.key, counter.meter.algorithm, &counter.name)
    });
    for (index, charge) in spent.clone().enumerate() {
        if spent.clone().take(index).any(|earlier| earlier == charge) {
            return Err(Invalid::Malformed("a question spends twice from one counter and key".into()));
        }
    }
    Ok(())
}

fn known_counter(batch: &Batch, counter: u16) -> Checked {
    if usize::from(counter) >= batch.counters.len() {
        return Err(Invalid::Malformed(format!("there is no counter {counter}")));
    }
    Ok(())
}

/// Checks a filter's reports and its poll of the feeds.
pub fn sync(sync: &SyncRequest) -> Checked {
    name("namespace", &sync.namespace)?;
    at_most("streaks", sync.streaks.len(), MAX_SYNC_ITEMS)?;
    at_most("strikes", sync.strikes.len(), MAX_SYNC_ITEMS)?;
    at_most("events", sync.events.len(), MAX_SYNC_ITEMS)?;
    at_most("tallies", sync.tallies.len(), MAX_SYNC_ITEMS)?;
    at_most("bytes in a cursor", sync.cursor.as_ref().map_or(0, String::len), MAX_CURSOR_BYTES)?;
    for streak in &sync.streaks {
        name("a streak's name", &streak.name)?;
        between("a streak's after", streak.after.into(), 1, MAX_STREAK.into())?;
        between("a streak's within_ms", streak.within_ms, 1, MAX_WINDOW_MS)?;
        between("reset_us", streak.reset_us, 0, MAX_TIME_US)?;
        at_most("misses in a report", streak.misses.len(), MAX_REPORTED_MISSES)?;
        for miss in &streak.misses {
            between("at_us", miss.at_us, 0, MAX_TIME_US)?;
        }
    }
    for strike in &sync.strikes {
        name("a strike's name", &strike.name)?;
        between("a strike's after", strike.after.into(), 1, MAX_LIMIT.into())?;
        between("a strike's within_ms", strike.within_ms, 1, MAX_WINDOW_MS)?;
    }
    at_most("misses", sync.missing.len(), MAX_SYNC_ITEMS)?;
    for missing in &sync.missing {
        name("a miss's route", &missing.route)?;
        if let Some(text) = &missing.id {
            id(text)?;
        }
        between("a miss's ttl_ms", missing.ttl_ms, 1, MAX_REMEMBER_MS)?;
    }
    at_most("things found", sync.found.len(), MAX_SYNC_ITEMS)?;
    at_most("writers", sync.writers.len(), MAX_SYNC_ITEMS)?;
    for writer in &sync.writers {
        between("a writer's ttl_ms", writer.ttl_ms, 1, MAX_WINDOW_MS)?;
    }
    at_most("IDs", sync.ids.len(), MAX_SYNC_ITEMS)?;
    for publication in &sync.ids {
        if let Some(index) = &publication.index {
            name("an index's name", index)?;
        }
        id(&publication.id)?;
    }
    if let Some(report) = &sync.bulletin {
        stats(report)?;
    }
    for it in &sync.events {
        event(it)?;
    }
    reports(&sync.reports)?;
    at_most("feeds held", sync.held.len(), MAX_SYNC_ITEMS)?;
    for held in &sync.held {
        between("a held feed's ttl_ms", held.ttl_ms, 0, MAX_WINDOW_MS)?;
    }
    entries(&sync.publish, MAX_SYNC_ITEMS)
}

/// Checks a report of what a filter admitted alone.
pub fn admissions(report: &AdmissionReport) -> Checked {
    name("namespace", &report.namespace)?;
    at_most("counters", report.counters.len(), MAX_ADMISSIONS)?;
    at_most("admissions", report.admissions.len(), MAX_ADMISSIONS)?;
    for counter in &report.counters {
        name("a counter's name", &counter.name)?;
        meter(&counter.meter)?;
        has_reserve(&counter.meter)?;
    }
    for admission in &report.admissions {
        between(
            "an admission's counter, from 1,",
            u64::from(admission.counter) + 1,
            1,
            report.counters.len() as u64,
        )?;
        between("an admission's age", admission.age_ms.into(), 0, MAX_REPORT_AGE_MS)?;
    }
    Ok(())
}

/// Checks a filter's closings and its poll for a lease.
pub fn lease(request: &LeaseRequest) -> Checked {
    name("namespace", &request.namespace)?;
    at_most("closings", request.closings.len(), MAX_CLOSINGS)?;
    for closing in &request.closings {
        between("a closing's ttl_ms", closing.ttl_ms, 1, 2 * MAX_WINDOW_MS)?;
    }
    if let Some(poll) = &request.poll {
        between("using", poll.using.into(), 0, WHOLE_SHARE.into())?;
        between("epoch", poll.epoch, 0, MAX_TIME_MS)?;
        between("cursor", poll.cursor, 0, MAX_TIME_MS)?;
        between("acknowledged", poll.acknowledged, 0, poll.cursor)?;
    }
    Ok(())
}

fn has_reserve(meter: &Meter) -> Checked {
    match reserve_of(meter) {
        Some(_) => Ok(()),
        None => Err(Invalid::Malformed("only `sliding_window` and `fixed_window` have a reserve".into())),
    }
}

/// Checks an operator's look-up, which may change nothing.
pub fn lookup(lookup: &LookupRequest) -> Checked {
    name("namespace", &lookup.batch.namespace)?;
    at_most("subjects", lookup.subjects.len(), MAX_SYNC_ITEMS)?;
    let mut charges = lookup.batch.questions.iter().flat_map(|question| &question.charges);
    let changes = !lookup.batch.settlements.is_empty()
        || charges.any(|charge| !charge.peek)
        || lookup.reports.iter().any(|report| report.sample.is_some())
        || !lookup.recalls.iter().all(FeedEntry::is_recall);
    if changes {
        return Err(Invalid::Malformed("a lookup may change nothing".into()));
    }
    entries(&lookup.recalls, MAX_SYNC_ITEMS)?;
    batch(&lookup.batch)?;
    reports(&lookup.reports)
}

/// Checks an operator's action.
pub fn act(act: &ActRequest) -> Checked {
    name("namespace", &act.batch.namespace)?;
    name("the event", &act.event.event)?;
    batch(&act.batch)?;
    entries(&act.publish, MAX_ACT_ENTRIES)?;
    event(&act.event)
}

fn queries(batch: &Batch) -> Checked {
    let queries = &batch.looks;
    at_most("looks", queries.len(), MAX_BATCH_CHARGES)?;
    for query in queries {
        name("namespace", &batch.namespace)?;
        between(
            "a look's question, from 1,",
            u64::from(query.question) + 1,
            1,
            batch.questions.len() as u64,
        )?;
        if let QueryTarget::Index { name: index, id: text, .. } = &query.about {
            name("an index's name", index)?;
            id(text)?;
        }
    }
    Ok(())
}

fn stats(stats: &StatsReport) -> Checked {
    let StatsReport { tallies, heavy, refused, groups, incidents, sizes, anomalies, envoy, outline, .. } =
        stats;
    at_most("tallies", tallies.len(), MAX_SYNC_ITEMS)?;
    for count in [heavy.len(), refused.len(), groups.len(), incidents.len(), sizes.len(), anomalies.len()] {
        at_most("items in a bulletin's list", count, MAX_STATS_ITEMS)?;
    }
    let incidents = incidents.iter().flat_map(|(it, _)| [&it.route, &it.gate, &it.outcome, &it.reason]);
    let sizes = sizes.iter().flat_map(|it| [&it.route, &it.gate]);
    let anomalies = anomalies.iter().flat_map(|it| [&it.route, &it.sign]);
    for label in incidents.chain(sizes).chain(anomalies) {
        name("a bulletin's label", label)?;
    }
    for text in envoy.iter().flat_map(|it| [&it.name, &it.version]) {
        at_most("bytes in an Envoy's name or version", text.len(), MAX_ENVOY_NAME_BYTES)?;
    }
    at_most("bytes in an outline", outline.as_ref().map_or(0, |it| it.text.len()), MAX_OUTLINE_BYTES)
}

fn event(event: &AuditEvent) -> Checked {
    at_most("bytes in an event", serde_json::to_vec(event).map_or(0, |text| text.len()), MAX_EVENT_BYTES)
}

fn reports(reports: &[SeriesReport]) -> Checked {
    at_most("reports", reports.len(), MAX_REPORTS)?;
    for report in reports {
        name("a report's name", &report.name)?;
        between("period_ms", report.period_ms, MINUTE_MS, MAX_WINDOW_MS)?;
        if let Some(sample) = &report.sample {
            at_most("counts in a sample", sample.counts.len(), Series::MAX_COUNTS)?;
            at_most("clients in a sample", sample.clients.0.len(), MAX_SAMPLED_CLIENTS)?;
        }
    }
    Ok(())
}

fn entries(entries: &[FeedEntry], most: usize) -> Checked {
    at_most("marks", entries.len(), most)?;
    for entry in entries {
        at_most("bytes in a mark", entry.body.len(), MAX_ENTRY_BYTES)?;
        let longest_ms = if entry.feed == Feed::Overrides { 2 * FOR_GOOD_MS } else { MAX_WINDOW_MS };
        between("a mark's ttl_ms", entry.ttl_ms, 0, longest_ms)?;
    }
    Ok(())
}

fn meter(meter: &Meter) -> Checked {
    let (most, least_burst) = match meter.algorithm {
        Algorithm::Concurrency | Algorithm::Distinct => (MAX_ITEMS, 0),
        Algorithm::TokenBucket => (MAX_LIMIT, 1),
        _ => (MAX_LIMIT, 0),
    };
    between("limit", meter.limit.into(), 1, most.into())?;
    between("window_ms", meter.window_ms, 1, MAX_WINDOW_MS)?;
    between("offset_ms", meter.offset_ms, 0, meter.window_ms)?;
    between("low", meter.low.into(), 0, meter.capacity().into())?;
    between("burst", meter.burst.into(), least_burst, MAX_LIMIT.into())
}

fn name(what: &str, text: &str) -> Checked {
    if !is_name(text) {
        let cause = format!("{what} must be 1 to {MAX_NAME_BYTES} letters, digits or any of -_./~@");
        return Err(Invalid::Malformed(cause));
    }
    Ok(())
}

fn id(text: &str) -> Checked {
    if !is_plausible(text) {
        return Err(Invalid::Malformed(format!(
            "an ID is 1 to {MAX_ID_CHARS} characters, with no control character"
        )));
    }
    Ok(())
}

fn between(what: &str, value: u64, least: u64, most: u64) -> Checked {
    if !(least..=most).contains(&value) {
        return Err(Invalid::Malformed(format!("{what} is {value}, and must be from {least} to {most}")));
    }
    Ok(())
}

fn at_most(what: &str, count: usize, most: usize) -> Checked {
    if count > most {
        return Err(Invalid::TooLarge(format!("{count} {what}; the most is {most}")));
    }
    Ok(())
}
