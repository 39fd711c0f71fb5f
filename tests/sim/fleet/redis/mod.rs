//! A Redis on the virtual clock. It runs the limiter's own scripts in Lua 5.1, as Redis does.

mod commands;
mod lua;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::BoxFuture;
use nilgate_limiter::simulation::SimulatedRedis;
use redis::Value;

pub use self::commands::Keyspace;
use self::lua::Interpreter;
use super::Clock;

pub struct Redis {
    pub keys: Arc<Mutex<Keyspace>>,
    pub is_up: AtomicBool,
    clock: Clock,
    is_sharded: bool,
    interpreter: Mutex<Interpreter>,
    random: Mutex<fastrand::Rng>,
}

impl Redis {
    pub fn new(clock: Clock, is_sharded: bool, seed: u64) -> Self {
        let keys = Arc::new(Mutex::new(Keyspace::default()));
        let interpreter = Mutex::new(Interpreter::new(keys.clone()));
        Self {
            keys,
            is_up: true.into(),
            clock,
            is_sharded,
            interpreter,
            random: fastrand::Rng::with_seed(seed).into(),
        }
    }

    /// Has the scripts run with `broken` in place of `piece`. Call it before the first callout.
    pub fn sabotage(&self, piece: &'static str, broken: &'static str) {
        self.interpreter.lock().unwrap().sabotage = Some((piece, broken));
    }
}

impl SimulatedRedis for Redis {
    fn eval<'a>(
        &'a self,
        source: &'static str,
        keys: &'a [String],
        arguments: &'a [Vec<u8>],
    ) -> BoxFuture<'a, Option<Value>> {
        Box::pin(async move {
            // Calls to different shards overtake each other.
            if self.is_sharded {
                let delay_ms = self.random.lock().unwrap().u64(0..3);
                tokio::time::sleep(Duration::from_millis(delay_ms)).await;
            }
            if !self.is_up() {
                return None;
            }
            self.keys.lock().unwrap().now_ms = self.now_ms();
            Some(self.interpreter.lock().unwrap().eval(source, keys, arguments))
        })
    }

    fn is_sharded(&self) -> bool {
        self.is_sharded
    }

    fn is_up(&self) -> bool {
        self.is_up.load(Ordering::Relaxed)
    }

    fn now_ms(&self) -> u64 {
        self.clock.now().ms()
    }
}
