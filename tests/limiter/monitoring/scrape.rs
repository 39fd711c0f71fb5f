//! A stack is attacked and then loses Redis. The board, the rules and the manual must fit what it exports.

use std::collections::BTreeSet;
use std::io::{Seek, Write};
use std::time::Duration;

use tokio::time::sleep;

use super::manual::listed;
use super::prometheus::{Prometheus, promtool};
use super::stack::{Stack, unix_seconds};
use super::{board, rules};
use crate::support::process::eventually;

const DECISIONS: &str = "nilgate_decisions_total";

/// One test, as it must wait for the end of a minute.
#[tokio::test(flavor = "multi_thread")]
async fn prometheus_sees_an_attack_and_an_outage() {
    let mut stack = Stack::start().await;
    stack.play().await;
    // An Envoy hears of an anomaly when it reports on a minute that has ended.
    sleep(Duration::from_secs(60 - unix_seconds() % 60)).await;
    stack.prometheus.finds(&alert("NilgateAnomaly")).await;
    stack.play().await;
    stack.prometheus.finds("job_route:nilgate_stopped:rate2m > 0").await;

    the_board_counts_what_was_sent(&stack).await;
    the_limiters_copy_changes_no_figure(&stack.prometheus).await;
    stack.prometheus.finds("nilgate_index_whole_ratio == 1").await;
    assert!(!stack.prometheus.has(&alert("NilgateOutage")).await);
    stack.prometheus.finds(&alert("NilgateWronglyAbsent")).await;
    assert!(!stack.envoy.reload_unchecked("{").await);
    stack.prometheus.finds(&alert("NilgatePolicyRejected")).await;

    stack.redis.process.kill();
    for name in ["NilgateOutage", "NilgateRedisDown", "NilgateIndexIncomplete"] {
        play_until(&mut stack, &alert(name)).await;
    }
    for query in board::queries() {
        play_until(&mut stack, &query).await;
    }
    the_rules_read_metrics_that_exist(&stack.prometheus).await;
    the_manual_lists_what_is_exported(&stack.prometheus).await;
    promtool_accepts(stack.pages().await);

    stack.limiter.process.kill();
    stack.prometheus.finds(&alert("NilgateTargetDown")).await;
    stack.prometheus.assert_no_rule_failed().await;
}

async fn play_until(stack: &mut Stack, query: &str) {
    eventually(&format!("there is data for {query}"), async || {
        let has_data = stack.prometheus.has(query).await;
        if !has_data {
            stack.play().await;
            sleep(Duration::from_millis(200)).await;
        }
        has_data
    })
    .await;
}

/// Pending or firing. The unit tests see to how long that takes.
fn alert(name: &str) -> String {
    format!(r#"ALERTS{{alertname="{name}"}}"#)
}

async fn the_board_counts_what_was_sent(stack: &Stack) {
    let total = |title| board::query(title).replace("rate(", "(").replace("[2m]", "");
    let (sent, passed) = (stack.sent, stack.origin.count());
    stack.prometheus.finds(&format!("{} == {sent}", total("Requests"))).await;
    stack.prometheus.finds(&format!("{} == {} / {sent}", total("Stopped"), sent - passed)).await;
    for job in ["nilgate-envoy", "nilgate-limiter"] {
        stack
            .prometheus
            .finds(&format!(r#"sum({DECISIONS}{{job="{job}", outcome="passed"}}) == {passed}"#))
            .await;
    }
}

async fn the_limiters_copy_changes_no_figure(prometheus: &Prometheus) {
    prometheus.finds(&format!(r#"rate({DECISIONS}{{job="nilgate-limiter"}}[2m]) > 0"#)).await;
    let time = unix_seconds() + 1;
    prometheus.finds(&format!("min(timestamp(up)) > {time}")).await;
    let queries = board::queries().into_iter().chain(expressions());
    for query in queries.filter(|query| query.contains(DECISIONS)) {
        let spelt_out = query.replace(&format!("{DECISIONS}["), &format!("{DECISIONS}{{}}["));
        let of_envoys =
            spelt_out.replace(&format!("{DECISIONS}{{"), &format!(r#"{DECISIONS}{{job="nilgate-envoy","#));
        assert_ne!(query, of_envoys);
        let (all, own) =
            (prometheus.query(&query, Some(time)).await, prometheus.query(&of_envoys, Some(time)).await);
        let agree = all.values().zip(own.values()).all(|(all, own)| (all - own).abs() < 1e-9);
        assert!(all.keys().eq(own.keys()) && agree, "{query}: {all:?}, and of the Envoys alone {own:?}");
    }
}

fn expressions() -> impl Iterator<Item = String> {
    rules::all().into_iter().map(|rule| rule["expr"].as_str().unwrap().to_owned())
}

/// Unit tests would pass on a misspelt name, if they misspelt it too.
async fn the_rules_read_metrics_that_exist(prometheus: &Prometheus) {
    for expression in expressions() {
        let words = expression.split(|it: char| !it.is_alphanumeric() && !"_:".contains(it));
        for name in words.filter(|word| word.contains("nilgate")) {
            prometheus.finds(name).await;
        }
    }
}

async fn the_manual_lists_what_is_exported(prometheus: &Prometheus) {
    // Over a range, as one scrape that timed out would hide its target's series.
    let series = prometheus.query(r#"last_over_time({__name__=~"nilgate_.*"}[5m])"#, None).await;
    let mut exported = BTreeSet::new();
    for mut labels in series.into_keys() {
        let name = labels.remove("__name__").unwrap();
        let parts = ["_bucket", "_sum", "_count"];
        let family = parts.iter().find_map(|part| name.strip_suffix(part)).unwrap_or(&name);
        labels.retain(|label, _| !["job", "instance", "le"].contains(&label.as_str()));
        exported.insert((family.to_owned(), BTreeSet::from_iter(labels.keys().cloned())));

        let values = match family {
            DECISIONS => Some(("outcome", listed("`outcome`"))),
            "nilgate_events_total" => Some(("event", listed("`event`"))),
            "nilgate_limiter_callouts_total" => Some(("outcome", listed("A callout's `outcome`"))),
            _ => None,
        };
        if let Some((label, listed)) = values {
            assert!(listed.contains(&labels[label]), "docs/metrics.md lacks {name}{labels:?}");
        }
    }
    let parse = |metric: &String| {
        let mut words = metric.split(['{', ',', ' ', '}']).filter(|word| !word.is_empty()).map(String::from);
        (words.next().unwrap(), words.collect())
    };
    assert_eq!(exported, listed("Metric").iter().map(parse).collect());
}

fn promtool_accepts([envoy, limiter]: [String; 2]) {
    assert_eq!(complaints(&limiter), "");
    // Envoy's own names are not ours to mend, and it prints no help for any.
    let ours = envoy.lines().filter(|line| line.trim_start_matches("# TYPE ").starts_with("nilgate_"));
    let complaints = complaints(&String::from_iter(ours.flat_map(|line| [line, "\n"])));
    assert!(
        complaints.contains(DECISIONS) && complaints.lines().all(|it| it.ends_with(" no help text")),
        "{complaints}"
    );
}

fn complaints(page: &str) -> String {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(page.as_bytes()).and_then(|()| file.rewind()).unwrap();
    let output = promtool().args(["check", "metrics"]).stdin(file).output().unwrap();
    assert_eq!(output.status.success(), output.stderr.is_empty());
    String::from_utf8(output.stderr).unwrap()
}
