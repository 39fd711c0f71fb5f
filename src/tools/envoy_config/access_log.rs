//! The access log: a line for each request that nilgate acted on, and for each error of Envoy's own.

use serde_json::{Value, json};

use super::{Trust, extension};

// These are CEL. Envoy's other log filters cannot see filter state, which is all that a Wasm filter can write.
const HAS_NOTE: &str = "'wasm.nilgate' in filter_state";
const HAS_OWN_CLIENT: &str = "'wasm.nilgate_client' in filter_state";
const IS_ENVOYS_ERROR: &str = "has(response.code) && response.code >= 400 && \
                               response.code_details != 'via_upstream' && \
                               !response.code_details.startsWith('nilgate_')";

/// Logs only nilgate's decisions, for an Envoy whose other answers are not nilgate's business.
pub fn of_decisions(trust: &Trust) -> Value {
    logs(trust, HAS_NOTE, "%FILTER_STATE(wasm.nilgate:PLAIN)%")
}

pub fn of_decisions_and_errors(trust: &Trust) -> Value {
    let cause = format!("%CEL({IS_ENVOYS_ERROR} ? response.code_details : filter_state['wasm.nilgate'])%");
    logs(trust, &format!("{HAS_NOTE} || {IS_ENVOYS_ERROR}"), &cause)
}

/// One log, or two behind proxies: the filter may find a client that Envoy did not, and a format cannot choose.
fn logs(trust: &Trust, condition: &str, cause: &str) -> Value {
    const ENVOYS_CLIENT: &str = "%DOWNSTREAM_REMOTE_ADDRESS_WITHOUT_PORT%";
    const OWN_CLIENT: &str = "%FILTER_STATE(wasm.nilgate_client:PLAIN)%";
    if trust.for_filter().is_none() {
        return json!([log(condition, ENVOYS_CLIENT, cause)]);
    }
    json!([
        log(&format!("({condition}) && !({HAS_OWN_CLIENT})"), ENVOYS_CLIENT, cause),
        log(&format!("{HAS_OWN_CLIENT} && ({condition})"), OWN_CLIENT, cause),
    ])
}

fn log(condition: &str, client: &str, cause: &str) -> Value {
    let line = format!("%START_TIME% {client} %REQ(:METHOD)% %PATH(NQ:PATH):256% %RESPONSE_CODE% {cause}\n");
    let mut log = extension(
        "envoy.access_loggers.stdout",
        "envoy.extensions.access_loggers.stream.v3.StdoutAccessLog",
        json!({"log_format": {"text_format_source": {"inline_string": line}}}),
    );
    log["filter"]["extension_filter"] = extension(
        "envoy.access_loggers.extension_filters.cel",
        "envoy.extensions.access_loggers.filters.cel.v3.ExpressionFilter",
        json!({"expression": condition}),
    );
    log
}
