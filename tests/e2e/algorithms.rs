//! Each algorithm, on real requests. Their arithmetic is tested against a model in `tests/limiter`.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::support::envoy::manager;
use crate::support::process::eventually;
use crate::support::site::{Answer, Backend, Site, admitted_at_once, client};

embedded_and_on_redis!(
    each_holds_its_bound_under_a_burst,
    each_gives_a_retry_time_that_works,
    a_leaky_bucket_evens_requests_out,
    slots_come_back_however_a_request_ends,
);

const COUNTING: [&str; 4] = ["sliding_window", "sliding_counter", "fixed_window", "token_bucket"];

fn route_for_each(limit: u32, window: &str) -> Value {
    let route = |algorithm: &str| {
        let limit =
            json!({"name": "n", "key": ["ip"], "algorithm": algorithm, "limit": limit, "window": window});
        json!({"name": algorithm, "match": {"path": format!("/{algorithm}")}, "limits": [limit]})
    };
    json!({"routes": COUNTING.map(route)})
}

fn slots(limit: u32, lease: &str) -> Value {
    json!({"limits": [{"name": "slots", "key": ["ip"], "algorithm": "concurrency", "limit": limit, "window": lease}]})
}

async fn each_holds_its_bound_under_a_burst(backend: Backend) {
    let site = Site::start(backend, route_for_each(20, "30d")).await;
    for algorithm in COUNTING {
        assert_eq!(admitted_at_once(100, |_| site.get(&format!("/{algorithm}"))).await, 20, "{algorithm}");
    }
    assert_eq!(site.origin.count(), 80);
}

async fn each_gives_a_retry_time_that_works(backend: Backend) {
    let site = Site::start_small(backend, route_for_each(2, "2s")).await;
    join_all(COUNTING.map(async |algorithm| {
        let path = format!("/{algorithm}");
        let mut seconds = None;
        eventually("it refuses", async || {
            seconds = site.get(&path).send().await.header("retry-after").map(|text| text.parse().unwrap());
            seconds.is_some()
        })
        .await;
        sleep(Duration::from_secs(seconds.unwrap())).await;
        assert_eq!(site.get(&path).status().await, 200, "{algorithm}");
    }))
    .await;
}

async fn a_leaky_bucket_evens_requests_out(backend: Backend) {
    let limit = json!({"name": "even", "key": ["ip"], "algorithm": "leaky_bucket", "limit": 1, "window": "1s", "burst": 3});
    let site = Site::start_small(backend, json!({"limits": [limit]})).await;
    let mut addresses = (0..).map(client);
    // A stall can spread a burst so thin that all of it fits.
    eventually("a burst overflows the bucket", async || {
        let (address, before, start) = (addresses.next().unwrap(), site.origin.count(), Instant::now());
        let send = async |_| (site.post("/").from(&address).body("x").status().await, start.elapsed());
        let answers = join_all((0..10).map(send)).await;
        let mut admitted: Vec<_> =
            answers.iter().filter(|(status, _)| *status == 200).map(|(_, at)| *at).collect();
        admitted.sort();
        assert!(admitted.len() >= 4, "{answers:?}");
        for (place, at) in admitted.iter().enumerate() {
            assert!(*at + Duration::from_millis(5) >= Duration::from_secs(place as u64), "{admitted:?}");
        }
        assert_eq!(site.origin.count() - before, admitted.len());
        admitted.len() < answers.len()
    })
    .await;
    assert!(site.origin.seen().iter().all(|seen| seen.body == "x"));
}

async fn slots_come_back_however_a_request_ends(backend: Backend) {
    let site = Site::start_small_with(backend, slots(2, "10m"), |envoy| {
        envoy.edit(|bootstrap| {
            let routes =
                manager(bootstrap)["route_config"]["virtual_hosts"][0]["routes"].as_array_mut().unwrap();
            routes.insert(
                0,
                json!({"match": {"path": "/hasty"}, "route": {"cluster": "origin", "timeout": "0.05s"}}),
            );
        })
    })
    .await;
    // A request that timed out may still reach the origin, at any time.
    let arrived = || site.origin.seen().iter().filter(|seen| seen.uri == "/").count();
    let hold_both = async || {
        let mut held = Vec::new();
        // A slot is freed a moment after its request ends.
        eventually("both slots are taken", async || {
            let (before, request) = (arrived(), tokio::spawn(site.get("/").held().status()));
            eventually("it is decided", async || request.is_finished() || arrived() > before).await;
            held.extend((!request.is_finished()).then_some(request));
            held.len() == 2
        })
        .await;
        let refusal = site.get("/").send().await;
        assert_eq!((refusal.status, refusal.header("retry-after")), (429, Some("1")));
        held
    };

    for _ in 0..3 {
        eventually("the origin times out", async || site.get("/hasty").held().status().await == 504).await;
    }
    hold_both().await.iter().for_each(tokio::task::JoinHandle::abort);
    let held = hold_both().await;
    assert_eq!(site.get("/").from(&client(1)).status().await, 200);
    site.release();
    assert!(join_all(held).await.into_iter().all(|status| status.unwrap() == 200));
    eventually("a slot is free", async || site.get("/").status().await == 200).await;
}
