//! Runs a root as soon as its worker has handled the requests at hand, by a queue that only it reads.

use std::cell::RefCell;

use crate::envoy;

thread_local! {
    /// Envoy never deletes a queue, so those of past roots are used again.
    static SPARE_NAMES: RefCell<Vec<String>> = const { RefCell::new(Vec::new()) };
}

#[derive(Default)]
pub struct Waker {
    /// Made at first use, as each reload also configures a VM that never sees a request.
    queue: Option<(String, u32)>,
    is_pending: bool,
}

impl Waker {
    pub fn wake(&mut self) {
        if self.is_pending {
            return;
        }
        if self.queue.is_none() {
            let spare = SPARE_NAMES.with_borrow_mut(Vec::pop);
            let name = spare.unwrap_or_else(|| format!("nilgate.{:x?}", &envoy::random()[..16]));
            self.queue = envoy::register_queue(&name).map(|id| (name, id));
        }
        self.is_pending = self.queue.as_ref().is_some_and(|(_, id)| envoy::enqueue(*id));
    }

    pub fn on_woken(&mut self, queue: u32) {
        self.is_pending = false;
        while envoy::dequeue(queue) {}
    }
}

impl Drop for Waker {
    fn drop(&mut self) {
        SPARE_NAMES.with_borrow_mut(|names| names.extend(self.queue.take().map(|(name, _)| name)));
    }
}
