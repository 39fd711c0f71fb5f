//! What an index vouches for, given the IDs that it has seen.

use nilgate_engine::id::{Census, Preset};
use nilgate_engine::index::{Absence, Edition, Export, ExportOrder, IndexPlan, Manifest, Newest};
use serde_json::{Value, json};

use crate::sim::{DAY_MS, parse};

/// Noon on 2026-06-01.
const NOW_MS: u64 = 20_605 * DAY_MS + DAY_MS / 2;
const TODAY: u64 = NOW_MS / DAY_MS;
const MINUTE_MS: u64 = 60_000;
const HOUR_MS: u64 = 3_600_000;
const LINEAGE: &str = "primary";

struct Index {
    plan: IndexPlan,
    manifest: Manifest,
    lineage: &'static str,
    now_ms: u64,
}

impl Index {
    fn new(format: Value) -> Self {
        let id = json!({"from": "path:id", "format": format, "index": "things"});
        let policy = json!({"indexes": {"things": {}}, "routes": [{"name": "thing", "match": {"path": "/{id}"}, "id": id}]});
        let plan = parse(&policy.to_string()).unwrap().index_plan("things").unwrap();
        Self { plan, manifest: Manifest::default(), lineage: LINEAGE, now_ms: NOW_MS }
    }

    fn of_tweets(ids: &[u64]) -> Self {
        let mut index = Self::new(json!("twitter"));
        index.load(ids);
        index
    }

    fn of_dates(ids: &[u64]) -> Self {
        let mut index = Self::new(json!({"time_shift": 16, "time_bits": 24, "unit": "1d", "epoch": 0}));
        index.load(ids);
        index
    }

    /// From a file that was copied just now.
    fn load(&mut self, ids: &[u64]) {
        let (mut newest, mut order) = (Newest::default(), ExportOrder::default());
        for id in ids.iter().map(u64::to_string) {
            let Some((_, issued)) = self.plan.find(&id, self.now_ms) else { continue };
            newest.add(&issued, self.now_ms);
            order.add(&id, issued);
        }
        let watermark_ms = newest.watermark_ms(MINUTE_MS);
        let extent = order.extent(&self.plan, watermark_ms, MINUTE_MS);
        let export = Export { watermark_ms, as_of_ms: self.now_ms, extent, following: None };
        let edition = Edition { plan: self.plan.clone(), first_period: 0, since_ms: 0 };
        self.manifest.begin(self.lineage, edition, 1, &export, true, self.now_ms);
        assert!(self.manifest.finish(self.lineage, 1, ids.len() as u64, &export, self.now_ms));
    }

    /// An hour of a publisher that sends an ID every ten seconds, with a watermark just behind it.
    fn publish_for_an_hour(&mut self) {
        for _ in 0..360 {
            self.now_ms += 10_000;
            self.manifest.vouch_for_published(
                self.now_ms - 1000,
                &[tweet(self.now_ms).to_string()],
                self.now_ms,
            );
        }
    }

    /// Whether the ID gets 404 if its bits are not set.
    fn judges(&self, id: u64) -> bool {
        self.manifest
            .find(self.lineage, &id.to_string(), false, self.now_ms)
            .is_some_and(|found| found.1 == Absence::Proven)
    }

    fn judges_under_check(&self, id: u64) -> bool {
        self.manifest
            .find(self.lineage, &id.to_string(), true, self.now_ms)
            .is_some_and(|found| found.1 == Absence::Proven)
    }
}

fn tweet(at_ms: u64) -> u64 {
    (at_ms - 1_288_834_974_657) << 22
}

/// One every ten seconds, oldest first.
fn tweets(count: u64, until_ms: u64) -> Vec<u64> {
    (0..count).rev().map(|back| tweet(until_ms - back * 10_000)).collect()
}

fn dated(line: u64, day: u64, sequence: u64) -> u64 {
    line << 40 | day << 16 | sequence
}

#[test]
fn an_export_vouches_until_a_lag_before_its_newest_ids_whatever_strays_it_has() {
    let exported_ms = NOW_MS - DAY_MS;
    for (count, most_strays) in [(12, 1), (100, 10), (2000, 40), (20_000, 100)] {
        for strays in [0, 1, most_strays] {
            let mut ids = tweets(count, exported_ms);
            ids.extend(
                (0..strays).map(|n| tweet(exported_ms + HOUR_MS + n * n * 7_919_003 % (22 * HOUR_MS))),
            );
            ids.push(tweet(NOW_MS + HOUR_MS));
            let watermark_ms = Index::of_tweets(&ids).manifest.watermark_ms;
            let expected = exported_ms - MINUTE_MS - 10_000..=exported_ms - MINUTE_MS + 1;
            assert!(expected.contains(&watermark_ms), "{count} IDs and {strays} strays: {watermark_ms}");
        }
    }
    assert_eq!(Index::of_tweets(&[tweet(exported_ms)]).manifest.watermark_ms, 0);
}

#[test]
fn a_date_is_vouched_for_once_the_next_is_well_under_way() {
    let export = |todays: u64| {
        let days = (TODAY - 3..TODAY).flat_map(|day| (0..14_400).map(move |n| dated(7, day, n)));
        Index::of_dates(&Vec::from_iter(days.chain((0..todays).map(|n| dated(7, TODAY, n)))))
    };
    // Ten IDs are a minute's worth, so with fewer one of yesterday's may still have been in flight.
    for (todays, first_unjudged) in
        [(0, TODAY - 1), (1, TODAY - 1), (5, TODAY - 1), (20, TODAY), (14_400, TODAY)]
    {
        let index = export(todays);
        let judged = [first_unjudged - 1, first_unjudged].map(|day| index.judges(dated(7, day, 60_000)));
        assert_eq!(judged, [true, false], "{todays}");
    }
}

#[test]
fn a_sorted_export_that_is_cut_short_gets_no_missing_row_refused() {
    let days = TODAY - 9..=TODAY;
    let by_time = Vec::from_iter(days.flat_map(|day| (1..60).map(move |n| dated(7 + n % 3, day, n))));
    let mut by_id = by_time.clone();
    by_id.sort_unstable();
    let mut newest_date_first = by_time.clone();
    newest_date_first.sort_by_key(|id| !(id >> 16) & 0xff_ffff);
    type Load = fn(&[u64]) -> Index;
    let tables: [(_, Load); 4] = [
        (tweets(590, NOW_MS), Index::of_tweets),
        (by_time, Index::of_dates),
        (by_id, Index::of_dates),
        (newest_date_first, Index::of_dates),
    ];
    for (mut table, load) in tables {
        for _ in ["ascending", "descending"] {
            for kept in (5..table.len()).step_by(7) {
                // The cut may fall inside a line.
                for ending in [vec![], vec![table[kept] / 1000]] {
                    let index = load(&[&table[..kept], &ending].concat());
                    let refused = table[kept..].iter().find(|id| index.judges(**id));
                    assert_eq!(refused, None, "after {kept} rows, from {}", table[0]);
                }
            }
            let index = load(&table);
            assert!(table.iter().filter(|id| index.judges(**id)).count() * 4 > table.len() * 3);
            table.reverse();
        }
    }
}

#[test]
fn a_row_out_of_place_or_a_second_shard_does_not_hide_that_an_export_is_cut_short() {
    let mut table = tweets(1400, NOW_MS);
    let shard = |number: usize| Vec::from_iter(table.iter().copied().skip(number).step_by(2));
    let (first, second) = (shard(0), shard(1));
    let index = Index::of_tweets(&[&first, &second[..300]].concat());
    assert!(!second[300..].iter().any(|id| index.judges(*id)));

    table.reverse();
    for place in [0, 350, 690] {
        let mut export = table[..700].to_vec();
        export.insert(place, table[1399]);
        let index = Index::of_tweets(&export);
        assert!(!table[700..1399].iter().any(|id| index.judges(*id)), "{place}");
        assert!(index.judges(table[100] + 1), "{place}");
    }
}

#[test]
fn a_plain_integer_among_snowflakes_is_never_refused() {
    let index = Index::of_tweets(&Vec::from_iter((1..=500).chain(tweets(200, NOW_MS))));
    assert_eq!([index.judges(501), index.judges(tweet(NOW_MS - HOUR_MS))], [false, true]);
}

#[test]
fn a_publisher_vouches_only_from_its_first_id_to_its_last() {
    let mut index = Index::of_tweets(&tweets(100, NOW_MS - DAY_MS));
    index.manifest.vouch_for_published(NOW_MS, &[], NOW_MS);
    index.manifest.vouch_for_published(NOW_MS, &[tweet(NOW_MS - 2 * DAY_MS).to_string()], NOW_MS);
    index.publish_for_an_hour();
    let last = [tweet(index.now_ms).to_string()];
    index.now_ms += HOUR_MS;
    index.manifest.vouch_for_published(index.now_ms, &last, index.now_ms);
    let times = [NOW_MS - DAY_MS - 2 * MINUTE_MS, NOW_MS - HOUR_MS, NOW_MS + MINUTE_MS, NOW_MS + HOUR_MS + 1];
    assert_eq!(times.map(|at_ms| index.judges(tweet(at_ms))), [true, false, true, false]);

    index.load(&tweets(100, NOW_MS + 10 * MINUTE_MS));
    assert_eq!(index.manifest.gap(), None);
    assert_eq!(index.manifest.watermark_ms, NOW_MS + HOUR_MS + 1);
}

#[test]
fn what_was_published_between_an_export_and_a_loss_is_not_refused() {
    let export = tweets(100, NOW_MS);
    let mut index = Index::of_tweets(&export);
    index.publish_for_an_hour();
    let (lost, later) = (tweet(index.now_ms - 10_000), tweet(NOW_MS + HOUR_MS * 3 / 2));
    assert!(index.judges(lost));

    index.lineage = "promoted";
    index.load(&export);
    // The journal may end some way before the loss.
    index.manifest.vouch_for_published(
        index.now_ms,
        &[tweet(index.now_ms - 30_000).to_string()],
        index.now_ms,
    );
    index.publish_for_an_hour();
    assert_eq!([index.judges(lost), index.judges_under_check(lost)], [false; 2]);
    assert_eq!([index.judges(later), index.judges_under_check(tweet(index.now_ms))], [true; 2]);
    index.load(&tweets(1000, index.now_ms));
    assert!(index.judges(lost));
}

#[test]
fn a_manifest_from_before_extents_answers_as_it_did() {
    let mut index = Index::new(json!("twitter"));
    let live = json!({"plan": index.plan, "first_period": 0, "since_ms": 0});
    let stored = json!({"lineage": LINEAGE, "seal": "0123456789abcdef", "is_loaded": true, "live": live, "next": null,
        "loader": 1, "loading_ms": NOW_MS, "watermark_ms": NOW_MS, "loaded_ms": NOW_MS, "loaded_ids": 9});
    index.manifest = serde_json::from_value(stored).unwrap();
    assert_eq!([NOW_MS - 1, NOW_MS].map(|at_ms| index.judges(tweet(at_ms))), [true, false]);
}

#[test]
fn ids_of_another_format_are_told_by_their_dates() {
    let issued = |epoch_ms: u64, unit_ms: u64, shift: u32, newest_ms: u64| {
        Vec::from_iter((0..300).map(|back| ((newest_ms - back * HOUR_MS - epoch_ms) / unit_ms) << shift))
    };
    let twitter = |newest_ms| issued(1_288_834_974_657, 1, 22, newest_ms);
    let sonyflake2 = issued(1_735_689_600_000, 10, 24, NOW_MS);
    for (preset, ids, expected) in [
        (Preset::Twitter, Vec::from_iter(1..300), Some("plain integers")),
        (Preset::Twitter, Vec::from_iter((1..300).chain([u64::MAX])), Some("plain integers")),
        (Preset::Sonyflake, sonyflake2.clone(), Some("As `sonyflake2`")),
        (Preset::Twitter, issued(1_420_070_400_000, 1, 22, NOW_MS), Some("As `discord`")),
        (Preset::Discord, twitter(NOW_MS), Some("beyond `max_future`")),
        (Preset::Twitter, issued(1_577_836_800_000, 1, 22, NOW_MS), Some("wrong epoch")),
        (Preset::Sonyflake2, sonyflake2, None),
        (Preset::Twitter, twitter(NOW_MS - 500 * DAY_MS), None),
        (Preset::Twitter, [twitter(NOW_MS), vec![1, u64::MAX]].concat(), None),
        (Preset::Twitter, Vec::new(), None),
    ] {
        let formats = [preset.format()];
        let mut census = Census::new(&formats, MINUTE_MS, NOW_MS);
        ids.iter().for_each(|id| census.add(&id.to_string()));
        match (census.misfit(), expected) {
            (Some(cause), Some(words)) => assert!(cause.contains(words), "{cause}"),
            (cause, words) => assert_eq!(cause.as_deref(), words, "{preset:?}"),
        }
    }
}
