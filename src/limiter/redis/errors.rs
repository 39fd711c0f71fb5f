//! Reads the errors of Redis, and of what stands in for it.

use redis::ServerError;

/// Whether Redis is full. Dragonfly says so in its text, under the code ERR.
pub fn is_out_of_memory(error: &ServerError) -> bool {
    error.code() == "OOM" || error.details().is_some_and(|details| details.contains("Out of memory"))
}

/// The error as the server wrote it, and what to do where that is known.
pub fn describe(error: &ServerError) -> String {
    let details = error.details().unwrap_or_default();
    let advice = match error.code() {
        "CLUSTERDOWN" if details.contains("cluster is down") => {
            " (with `cluster-require-full-coverage no`, one lost shard does not stop the others)"
        }
        "NOPERM" => " (docs/limiter.md lists the rights that the user needs)",
        _ => "",
    };
    format!("{} {details}{advice}", error.code())
}
