//! Envoy's GeoIP filter, and the filter state in which its findings reach nilgate.

use nilgate_engine::base::PLACE_STATE;
use serde_json::{Value, json};

use super::extension;
use crate::geoip::GeoIp;

/// A client's own copies are removed before any filter runs, as are all that start so.
const COUNTRY: &str = "x-nilgate-country";
const ASN: &str = "x-nilgate-asn";

/// The entries that go before nilgate's.
pub fn filters(geoip: &GeoIp) -> Vec<Value> {
    let mut provider = json!({});
    // Envoy 1.36 knows only these names, and reads a country from either kind of database.
    for (database, field, name, header) in [
        (geoip.for_country(), "city_db_path", "country", COUNTRY),
        (geoip.for_asn(), "asn_db_path", "asn", ASN),
    ] {
        if let Some(database) = database {
            provider[field] = json!(database.path.to_string_lossy());
            provider["common_provider_config"]["geo_headers_to_add"][name] = json!(header);
        }
    }
    if provider == json!({}) {
        return Vec::new();
    }
    let provider = extension(
        "envoy.geoip_providers.maxmind",
        "envoy.extensions.geoip_providers.maxmind.v3.MaxMindConfig",
        provider,
    );
    vec![
        extension(
            "envoy.filters.http.geoip",
            "envoy.extensions.filters.http.geoip.v3.Geoip",
            json!({"provider": provider}),
        ),
        super::filter::filter_state("nilgate-place", PLACE_STATE, &format!("%REQ({COUNTRY})% %REQ({ASN})%")),
    ]
}
