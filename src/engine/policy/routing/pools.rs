//! Where Envoy parts a site between upstreams. It goes by the host and path as they are sent, and a route's `match`
//! by how an origin may read them. A request on which the two differ could reach one upstream through another's gates.

use serde::Deserialize;

use crate::base::path::{PathReading, fold_case, without_query};
use crate::base::{Checked, Request, host_name, require};

/// A host, a prefix or both that Envoy sends to an upstream of their own. `nilgate run` and `envoy` fill these in.
#[derive(Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(rename = "Pool"))]
#[serde(deny_unknown_fields, expecting = "an object")]
pub struct PoolDocument {
    /// A name, or a pattern such as "*.example.com".
    host: Option<String>,
    /// The text that its paths start with.
    prefix: Option<String>,
}

pub struct Pool {
    host: Option<String>,
    /// As it was written, and with its case folded.
    prefix: Option<(String, String)>,
}

impl PoolDocument {
    pub fn compile(self) -> Checked<Pool> {
        require(self.prefix.as_ref().is_none_or(|it| it.starts_with('/')), "prefix", "must start with `/`")?;
        Ok(Pool {
            host: self.host.map(|host| host_name(host.as_bytes())),
            prefix: self.prefix.map(|prefix| (prefix.clone(), fold_case(&prefix).into_owned())),
        })
    }
}

/// Whether Envoy and the routes may take the request for different pools.
pub fn is_between_pools(pools: &[Pool], request: &Request<'_>) -> bool {
    if pools.is_empty() {
        return false;
    }
    let host = host_name(request.authority());
    if pools.iter().any(|pool| pool.host.is_some()) && is_odd_host(request.authority(), &host) {
        return true;
    }
    let prefixes = Vec::from_iter(
        pools.iter().filter(|pool| pool.takes_host(&host)).filter_map(|it| it.prefix.as_ref()),
    );
    if prefixes.is_empty() {
        return false;
    }
    let target = request.target();
    let Some(readings) = PathReading::all(target) else { return true };
    let sent = [without_query(target), b"/"].concat();
    readings.iter().any(|reading| {
        let read = fold_case(&reading.text_with_slash()).into_owned();
        prefixes
            .iter()
            .any(|(prefix, folded)| sent.starts_with(prefix.as_bytes()) != read.starts_with(folded))
    })
}

impl Pool {
    fn takes_host(&self, host: &str) -> bool {
        self.host
            .as_ref()
            .is_none_or(|own| own.strip_prefix('*').map_or(own == host, |end| host.ends_with(end)))
    }
}

/// Whether an authority has an empty label, or a port that is no number below 65,536.
fn is_odd_host(authority: &[u8], name: &str) -> bool {
    let text = String::from_utf8_lossy(authority);
    let after_name = text.rsplit(']').next().unwrap_or_default();
    let is_port = |port: &str| port.bytes().all(|byte| byte.is_ascii_digit()) && port.parse::<u16>().is_ok();
    name.starts_with('.')
        || text.contains("..")
        || after_name.split_once(':').is_some_and(|(_, it)| !is_port(it))
}
