//! The way between the Envoys and the limiter, with seeded delays and losses.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use nilgate_limiter::simulation::SimulatedLimiter;
use tokio::time::{sleep, timeout};

use crate::sim::SECRET;

#[derive(Clone, Copy, Debug, Default)]
pub struct Weather {
    /// The least and the most that a message takes, each way.
    pub delay_ms: (u64, u64),
    /// The share of messages that are lost, each way.
    pub loss: f64,
    /// No limiter is running, so a call fails at once.
    pub is_refused: bool,
}

pub struct Network {
    pub weather: Cell<Weather>,
    limiter: SimulatedLimiter,
    random: RefCell<fastrand::Rng>,
}

impl Network {
    pub fn new(limiter: SimulatedLimiter, weather: Weather, seed: u64) -> Self {
        Self { weather: weather.into(), limiter, random: fastrand::Rng::with_seed(seed).into() }
    }

    /// The answer as Envoy gives it to the filter.
    pub async fn call(&self, path: &'static str, body: Vec<u8>, timeout_ms: u64) -> (u16, Vec<u8>) {
        if self.weather.get().is_refused {
            sleep(Duration::from_millis(1)).await;
            return (503, Vec::new());
        }
        let (limiter, outward, homeward) = (self.limiter.clone(), self.trip(), self.trip());
        // A message arrives even if its sender has given up or died.
        let answer = tokio::task::spawn_local(async move {
            outward.await;
            let (status, body) = limiter.post(path, SECRET, body).await.unwrap();
            assert!(matches!(status, 200 | 503), "{path}: {status} {}", String::from_utf8_lossy(&body));
            homeward.await;
            (status, body)
        });
        timeout(Duration::from_millis(timeout_ms), answer).await.map_or((504, Vec::new()), Result::unwrap)
    }

    /// One message's way. That of a lost one never ends.
    fn trip(&self) -> impl Future<Output = ()> + use<> {
        let Weather { delay_ms: (least, most), loss, .. } = self.weather.get();
        let random = &mut *self.random.borrow_mut();
        let (delay, is_lost) = (Duration::from_millis(random.u64(least..=most)), random.f64() < loss);
        async move {
            if is_lost {
                std::future::pending::<()>().await;
            }
            sleep(delay).await;
        }
    }
}
