//! The access logs: a line for each request that nilgate acted on and each error of Envoy's own, and JSON for all.

use std::io;
use std::path::{self, Path};

use serde_json::{Value, json};

use super::{Trust, extension};

// These are CEL. Envoy's other log filters cannot see filter state, which is all that a Wasm filter can write.
pub const HAS_NOTE: &str = "'wasm.nilgate' in filter_state";
const HAS_OWN_CLIENT: &str = "'wasm.nilgate_client' in filter_state";
const IS_ENVOYS_ERROR: &str = "has(response.code) && response.code >= 400 && \
                               response.code_details != 'via_upstream' && \
                               !response.code_details.startsWith('nilgate_')";

pub const ENVOYS_CLIENT: &str = "%DOWNSTREAM_REMOTE_ADDRESS_WITHOUT_PORT%";
pub const NOTE: &str = "%FILTER_STATE(wasm.nilgate:PLAIN)%";

/// Logs only nilgate's decisions, for an Envoy whose other answers are not nilgate's business.
pub fn of_decisions(trust: &Trust) -> Vec<Value> {
    logs(trust, Some(HAS_NOTE), |client| lines(client, NOTE))
}

pub fn of_decisions_and_errors(trust: &Trust) -> Vec<Value> {
    let cause = format!("%CEL({IS_ENVOYS_ERROR} ? response.code_details : filter_state['wasm.nilgate'])%");
    logs(trust, Some(&format!("{HAS_NOTE} || {IS_ENVOYS_ERROR}")), |client| lines(client, &cause))
}

/// Logs every request to a file, under the names that `replay` knows.
pub fn of_all(trust: &Trust, file: &Path) -> io::Result<Vec<Value>> {
    let file = path::absolute(file)?;
    Ok(logs(trust, None, |client| {
        let fields = json!({
            "start_time": "%START_TIME%",
            "remote_addr": client,
            "method": "%REQ(:METHOD)%",
            "host": "%REQ(:AUTHORITY)%",
            "path": "%REQ(:PATH)%",
            "protocol": "%PROTOCOL%",
            "status": "%RESPONSE_CODE%",
            "duration_ms": "%DURATION%",
            "bytes_received": "%BYTES_RECEIVED%",
            "bytes_sent": "%BYTES_SENT%",
            "user_agent": "%REQ(USER-AGENT)%",
            "referer": "%REQ(REFERER)%",
            "request_id": "%REQ(X-REQUEST-ID)%",
            "upstream": "%UPSTREAM_HOST%",
            "details": "%RESPONSE_CODE_DETAILS%",
            "nilgate": NOTE,
        });
        extension(
            "envoy.access_loggers.file",
            "envoy.extensions.access_loggers.file.v3.FileAccessLog",
            json!({"path": file.to_string_lossy(), "log_format": {"json_format": fields}}),
        )
    }))
}

/// One log, or two behind proxies: the filter may find a client that Envoy did not, and a format cannot choose.
fn logs(trust: &Trust, condition: Option<&str>, log: impl Fn(&str) -> Value) -> Vec<Value> {
    const OWN_CLIENT: &str = "%FILTER_STATE(wasm.nilgate_client:PLAIN)%";
    if trust.for_filter().is_none() {
        return vec![only_if(condition, log(ENVOYS_CLIENT))];
    }
    let condition = condition.unwrap_or("true");
    vec![
        only_if(Some(&format!("({condition}) && !({HAS_OWN_CLIENT})")), log(ENVOYS_CLIENT)),
        only_if(Some(&format!("{HAS_OWN_CLIENT} && ({condition})")), log(OWN_CLIENT)),
    ]
}

pub fn line_format(client: &str, cause: &str) -> String {
    format!("%START_TIME% {client} %REQ(:METHOD)% %PATH(NQ:PATH):256% %RESPONSE_CODE% {cause}\n")
}

fn lines(client: &str, cause: &str) -> Value {
    let line = line_format(client, cause);
    extension(
        "envoy.access_loggers.stdout",
        "envoy.extensions.access_loggers.stream.v3.StdoutAccessLog",
        json!({"log_format": {"text_format_source": {"inline_string": line}}}),
    )
}

fn only_if(condition: Option<&str>, mut log: Value) -> Value {
    if let Some(condition) = condition {
        log["filter"]["extension_filter"] = extension(
            "envoy.access_loggers.extension_filters.cel",
            "envoy.extensions.access_loggers.filters.cel.v3.ExpressionFilter",
            json!({"expression": condition}),
        );
    }
    log
}
