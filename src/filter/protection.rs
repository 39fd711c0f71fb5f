//! The gauge that says whether requests pass unchecked.

use std::panic;

use proxy_wasm::types::MetricType;

use crate::envoy;

pub fn report(is_protected: bool) {
    if let Some(gauge) = envoy::define_metric(MetricType::Gauge, "nilgate.unprotected") {
        envoy::set_gauge(gauge, (!is_protected).into());
    }
}

/// An entry that fails open never filters again after a panic, and Envoy has no metric for that. One that reloads
/// clears the gauge with its new VM.
pub fn report_panics() {
    let log = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        log(panic);
        report(false);
    }));
}
