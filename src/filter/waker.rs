//! Runs a root as soon as its worker has handled the requests at hand, by a queue that only it reads.

use std::cell::RefCell;

use proxy_wasm::hostcalls;

use crate::system;

thread_local! {
    /// The names of past roots' queues. They are used again, as Envoy never deletes a queue.
    static SPARE_NAMES: RefCell<Vec<String>> = const { RefCell::new(Vec::new()) };
}

#[derive(Default)]
pub struct Waker {
    /// The queue, made at first use: each reload also configures a VM that never sees a request.
    queue: Option<Queue>,
    /// Whether the queue holds an item. It never holds two.
    is_pending: bool,
}

struct Queue {
    name: String,
    id: u32,
}

impl Waker {
    pub fn wake(&mut self) {
        if self.is_pending {
            return;
        }
        if self.queue.is_none() {
            self.queue = Queue::register();
        }
        if let Some(queue) = &self.queue {
            self.is_pending = hostcalls::enqueue_shared_queue(queue.id, None).is_ok();
        }
    }

    /// Empties the queue, so that the root can be woken again.
    pub fn reset(&mut self) {
        if self.is_pending
            && let Some(queue) = &self.queue
        {
            let _ = hostcalls::dequeue_shared_queue(queue.id);
        }
        self.is_pending = false;
    }
}

impl Drop for Waker {
    fn drop(&mut self) {
        self.reset();
        if let Some(queue) = self.queue.take() {
            SPARE_NAMES.with_borrow_mut(|names| names.push(queue.name));
        }
    }
}

impl Queue {
    fn register() -> Option<Self> {
        let name = match SPARE_NAMES.with_borrow_mut(Vec::pop) {
            Some(name) => name,
            None => format!("nilgate.{:x?}", &system::random()[..16]),
        };
        let id = hostcalls::register_shared_queue(&name).ok()?;
        Some(Self { name, id })
    }
}
