//! The formats that are recognised, and the one that `--log-format` gives.

use anyhow::ensure;

use super::field::{Field, Slot, Values};
use super::lines::Line;
use super::object::Object;
use super::template::Template;

/// The name of nilgate's own log format. That log has only the requests that nilgate acted on.
pub const OWN_FORMAT: &str = "nilgate";

const COMMON: &str = r#"$remote_addr $ident $remote_user [$time_local] "$request" $status $body_bytes_sent"#;
const AGENT: &str = r#" "$http_referer" "$http_user_agent""#;
const ENVOY_START: &str =
    r#"[%START_TIME%] "%REQ(:METHOD)% %REQ(:PATH)% %PROTOCOL%" %RESPONSE_CODE% %RESPONSE_FLAGS% "#;
const ENVOY_END: &str = concat!(
    "%BYTES_RECEIVED% %BYTES_SENT% %DURATION% %RESP(X-ENVOY-UPSTREAM-SERVICE-TIME)% ",
    r#""%REQ(X-FORWARDED-FOR)%" "%REQ(USER-AGENT)%" "%REQ(X-REQUEST-ID)%" "%REQ(:AUTHORITY)%" "%UPSTREAM_HOST%""#,
);
const ISTIO_CAUSES: &str =
    r#"%RESPONSE_CODE_DETAILS% %CONNECTION_TERMINATION_DETAILS% "%UPSTREAM_TRANSPORT_FAILURE_REASON%" "#;
const ISTIO_PEERS: &str = " %UPSTREAM_CLUSTER% %UPSTREAM_LOCAL_ADDRESS% %DOWNSTREAM_LOCAL_ADDRESS% %DOWNSTREAM_REMOTE_ADDRESS% %REST%";
const OWN: &str =
    "%START_TIME% %DOWNSTREAM_REMOTE_ADDRESS% %REQ(:METHOD)% %PATH(NQ)% %RESPONSE_CODE% route=%REST%";

const HAPROXY: &str =
    r#"$address_and_port [$start_time] $frontend $backend $timers $status $more "$request""#;
const CLOUDFRONT: &str = concat!(
    "$date\t$time\t$edge\t$bytes\t$remote_addr\t$request_method\t$distribution\t$uri\t$status\t$http_referer\t",
    "$encoded_http_user_agent\t$args\t$cookies\t$result\t$id\t$host\t$scheme\t$received\t$request_time\t$more",
);
const CADDY: &str = r#"{"ts": "$msec", "duration": "$request_time", "status": "$status", "request": {
    "client_ip": "$remote_addr", "remote_ip": "$remote_addr", "method": "$request_method", "host": "$host",
    "uri": "$request_uri", "headers": {"User-Agent": ["$http_user_agent"], "Referer": ["$http_referer"]}}}"#;
const TRAEFIK: &str = r#"{"StartUTC": "$start_time", "ClientHost": "$remote_addr", "RequestMethod": "$request_method",
    "RequestHost": "$host", "RequestPath": "$request_uri", "DownstreamStatus": "$status"}"#;

/// The recognised formats. Each comes before those that would read only a part of its lines.
const KNOWN: [(&str, &[&str]); 11] = [
    ("nginx main", &[COMMON, AGENT, r#" "$http_x_forwarded_for""#]),
    ("nginx combined", &[COMMON, AGENT]),
    ("common", &[COMMON]),
    ("Istio", &[ENVOY_START, ISTIO_CAUSES, ENVOY_END, ISTIO_PEERS]),
    ("Envoy", &[ENVOY_START, ENVOY_END]),
    (OWN_FORMAT, &[OWN]),
    ("HAProxy", &["$syslog]: ", HAPROXY]),
    ("HAProxy", &[HAPROXY]),
    ("CloudFront", &[CLOUDFRONT]),
    ("Caddy", &[CADDY]),
    ("Traefik", &[TRAEFIK]),
];

#[derive(Clone)]
pub struct Format {
    pub name: &'static str,
    shape: Shape,
}

#[derive(Clone)]
enum Shape {
    Text(Template),
    Json(Object),
}

impl Shape {
    fn parse(text: &str) -> anyhow::Result<Self> {
        match Object::parse(text) {
            Some(object) => Ok(Self::Json(object)),
            None => Template::parse(text).map(Self::Text),
        }
    }
}

impl Format {
    pub fn given(text: &str) -> anyhow::Result<Self> {
        let format = Self { name: "--log-format", shape: Shape::parse(text)? };
        let times = [Slot::StartTime, Slot::ExactEndTime, Slot::EndTime];
        ensure!(
            format.has_any(&times),
            "it has no time, such as $time_local or %START_TIME%; is it in single quotes?"
        );
        let paths = [Slot::RequestLine, Slot::Target, Slot::Path];
        ensure!(format.has_any(&paths), "it has no path, such as $request or %REQ(:PATH)%");
        let is_forwarded = |field: &Field| matches!(field, Field::Header(name) if name == "x-forwarded-for");
        let has_client = format.has_any(&[Slot::Address, Slot::AddressAndPort])
            || format.fields().into_iter().any(is_forwarded);
        ensure!(
            has_client,
            "it has no client's address, such as $remote_addr or %DOWNSTREAM_REMOTE_ADDRESS%"
        );
        Ok(format)
    }

    /// The formats that a log which starts with `sample` may be in.
    pub fn candidates(sample: &[Line]) -> anyhow::Result<Vec<Self>> {
        let known = KNOWN.map(|(name, parts)| Ok(Self { name, shape: Shape::parse(&parts.concat())? }));
        let json = Self { name: "JSON", shape: Shape::Json(Object::seen_in(sample)) };
        known.into_iter().chain([Ok(json)]).collect()
    }

    pub fn fields(&self) -> Vec<&Field> {
        match &self.shape {
            Shape::Text(template) => template.fields().collect(),
            Shape::Json(object) => object.fields(),
        }
    }

    pub fn has_any(&self, slots: &[Slot]) -> bool {
        self.fields().into_iter().any(|field| matches!(field, Field::Own(slot) if slots.contains(slot)))
    }

    /// Hands `take` the values of a line that fits.
    pub fn read<T>(&self, line: &[u8], take: impl FnOnce(&Values<'_>) -> T) -> Option<T> {
        match &self.shape {
            Shape::Text(template) => {
                let mut values = Values::default();
                template.read(line.trim_ascii(), &mut values).map(|()| take(&values))
            }
            Shape::Json(object) => object.read(line.trim_ascii(), take),
        }
    }
}
