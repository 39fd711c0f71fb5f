//! `--suggest`: limits and ID ages that fit the traffic, whatever the policy's own would refuse.

mod ages;
mod peaks;

use std::collections::HashMap;
use std::sync::Arc;

use nilgate_engine::base::{NO_NAME, Request};
use nilgate_engine::policy::{Policy, RoutedRequest, Router};
use serde::Serialize;

use self::ages::{AgeAdvice, Ages};
use self::peaks::Peaks;
use super::tally::RequestSummary;
use crate::offline::span;

const WINDOWS_MS: [u64; 2] = [10_000, 60_000];

pub struct Suggester {
    router: Router,
    indexes: HashMap<Arc<str>, u32>,
    peaks: [Peaks; WINDOWS_MS.len()],
    /// The ID ages of each route, or `None` for a route with no ID check.
    ages: Vec<Option<Ages>>,
}

#[derive(Serialize)]
pub struct Suggestions {
    pub limits: Vec<LimitAdvice>,
    pub max_age: Vec<AgeAdvice>,
    /// The limits rest on one client in this many.
    pub sampled_one_in: u64,
}

#[derive(Serialize)]
pub struct LimitAdvice {
    /// The route's name, or [`NO_NAME`] for the top level.
    pub route: String,
    pub window: String,
    pub clients: u64,
    pub median_peak: u32,
    pub highest_peak: u32,
    pub tight: Proposal,
    pub suggested: Proposal,
}

#[derive(Serialize)]
pub struct Proposal {
    pub limit: u32,
    pub clients_touched: u64,
}

impl Suggester {
    pub fn new(policy: &Policy) -> Self {
        Self {
            router: Router::default(),
            indexes: policy.routes.iter().map(|route| route.name.0.clone()).zip(0..).collect(),
            peaks: WINDOWS_MS.map(Peaks::new),
            ages: policy
                .routes
                .iter()
                .map(|route| Some(Ages::new(&route.id.as_ref().filter(|id| id.range.holds_time())?.range)))
                .collect(),
        }
    }

    /// Counts a request. With `is_allowed`, a list or a rule let it past every later gate, so it is left out.
    pub fn add(
        &mut self,
        policy: &Policy,
        request: &Request<'_>,
        summary: &RequestSummary,
        is_allowed: bool,
        now_ms: u64,
    ) {
        if is_allowed {
            return;
        }
        let mut routed = RoutedRequest::new(policy, request);
        self.router.route(&mut routed, None);
        let route = routed.route();
        let index = route.and_then(|route| self.indexes.get(&route.name.0)).copied();
        for peaks in &mut self.peaks {
            if route.is_none_or(|route| route.inherit) {
                peaks.add(None, summary.client, now_ms);
            }
            if index.is_some() {
                peaks.add(index, summary.client, now_ms);
            }
        }
        if summary.succeeded()
            && let Some(check) = route.and_then(|route| route.id.as_ref())
            && let Some(index) = index
            && let Some(ages) = &mut self.ages[index as usize]
            && let Ok([id, ..]) = routed.reader.names(&check.from).as_deref()
        {
            ages.add(&id.bytes, now_ms);
        }
    }

    pub fn end_stretch(&mut self) {
        for peaks in &mut self.peaks {
            peaks.expire(u64::MAX);
        }
    }

    pub fn suggestions(&self, policy: &Policy) -> Suggestions {
        let names = || policy.routes.iter().map(|route| &*route.name);
        let by_window = self.peaks.each_ref().map(|peaks| (peaks, peaks.by_scope()));
        let scopes = std::iter::once((None, NO_NAME)).chain((0..).map(Some).zip(names()));
        let limits = scopes.flat_map(|(scope, route)| {
            by_window
                .iter()
                .filter_map(move |(window, peaks)| Some(advice(route, window, peaks.get(&scope)?)))
        });
        let ages = names().zip(&self.ages).filter_map(|(route, ages)| Some(ages.as_ref()?.advice(route)));
        Suggestions {
            limits: limits.collect(),
            max_age: ages.flatten().collect(),
            sampled_one_in: self.peaks.iter().map(Peaks::weight).max().unwrap_or(1),
        }
    }
}

/// Proposes limits from the clients' `peaks`, which are sorted and not empty. A sliding window refuses a client
/// exactly when its peak is over the limit.
fn advice(route: &str, window: &Peaks, peaks: &[u32]) -> LimitAdvice {
    // The rank is rounded down, so that among a few clients the worst does not set the limit.
    let percentile = |percent: usize| peaks[(peaks.len() - 1) * percent / 100];
    let propose = |least: u32| {
        let limit = round_up(least);
        let touched = peaks.len() - peaks.partition_point(|peak| *peak <= limit);
        Proposal { limit, clients_touched: touched as u64 * window.weight() }
    };
    LimitAdvice {
        route: route.into(),
        window: span(window.window_ms),
        clients: peaks.len() as u64 * window.weight(),
        median_peak: percentile(50),
        highest_peak: percentile(100),
        tight: propose(percentile(95)),
        suggested: propose(2 * percentile(99)),
    }
}

/// Rounds up to a number that a person would choose.
fn round_up(least: u32) -> u32 {
    let round = [1, 10, 100, 1000].into_iter().flat_map(|scale| [5, 10, 15, 20, 30, 40].map(|it| it * scale));
    round.filter(|number| *number >= least).min().unwrap_or(least)
}
