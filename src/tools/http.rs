//! The HTTP client.

use std::time::Duration;

/// It uses no proxy from the environment, which would be shown a token.
pub fn http_client() -> ureq::Agent {
    let config = ureq::Agent::config_builder().proxy(None).http_status_as_error(false);
    config.timeout_global(Some(Duration::from_secs(30))).build().into()
}
