//! Why a call was not served, and how the caller is told.

use std::fmt;

use axum::http::StatusCode;
use axum::http::header::{RETRY_AFTER, WWW_AUTHENTICATE};
use axum::response::{IntoResponse, Response};

use super::validate::Invalid;

pub enum Refusal {
    Off,
    NoConsole,
    Unauthorized,
    ReadOnly,
    /// After too many wrong admin tokens, for this many more seconds.
    Locked(u64),
    /// Too many callouts are in progress.
    Shed,
    Stalled,
    Invalid(Invalid),
    NoRedis,
    /// No Redis node is usable, for this reason.
    NotReady(String),
    /// Redis may have done only part of the work.
    Unfinished,
}

impl Refusal {
    /// The `outcome` under which the callouts metric counts it.
    pub fn label(&self) -> &'static str {
        self.explain().0
    }

    fn explain(&self) -> (&'static str, StatusCode, &str) {
        match self {
            Self::Off => (
                "off",
                StatusCode::NOT_FOUND,
                "this route is off, as its token is not set: NILGATE_TOKEN, NILGATE_PUBLISH_TOKEN or NILGATE_ADMIN_TOKEN",
            ),
            Self::NoConsole => {
                ("off", StatusCode::NOT_FOUND, "the console is off, as NILGATE_ADMIN_TOKEN is not set")
            }
            Self::Unauthorized => ("unauthorized", StatusCode::UNAUTHORIZED, "the token is missing or wrong"),
            Self::ReadOnly => {
                ("unauthorized", StatusCode::FORBIDDEN, "this token can look clients up, and change nothing")
            }
            Self::Locked(_) => (
                "unauthorized",
                StatusCode::TOO_MANY_REQUESTS,
                "too many wrong tokens; try again in a minute",
            ),
            Self::Shed => ("shed", StatusCode::SERVICE_UNAVAILABLE, "too many callouts are in progress"),
            Self::Stalled => ("invalid", StatusCode::REQUEST_TIMEOUT, "the body did not arrive in time"),
            Self::Invalid(Invalid::Malformed(cause)) => ("invalid", StatusCode::BAD_REQUEST, cause),
            Self::Invalid(Invalid::TooLarge(cause)) => ("invalid", StatusCode::PAYLOAD_TOO_LARGE, cause),
            Self::Unfinished => {
                ("no_redis", StatusCode::SERVICE_UNAVAILABLE, "Redis is full or did not answer; try again")
            }
            Self::NoRedis => ("no_redis", StatusCode::SERVICE_UNAVAILABLE, "no Redis node is usable"),
            Self::NotReady(cause) => ("no_redis", StatusCode::SERVICE_UNAVAILABLE, cause),
        }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.explain().2)
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let advice = match self {
            Self::Unauthorized => Some([(WWW_AUTHENTICATE, "Bearer".into())]),
            Self::Locked(seconds) => Some([(RETRY_AFTER, seconds.to_string())]),
            _ => None,
        };
        (self.explain().1, advice, format!("{self}\n")).into_response()
    }
}
