//! Where a client's address is, as Envoy's GeoIP filter has found it.

use std::fmt;

use super::http::Request;

/// The filter state that holds a [`Place`], as text. A client can set a header, but not this.
pub const PLACE_STATE: &str = "nilgate.place";

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Place {
    /// The ISO code, in upper case.
    pub country: Option<[u8; 2]>,
    pub asn: Option<u32>,
}

impl Place {
    /// `None` where Envoy has no GeoIP filter.
    pub fn of(request: &Request<'_>) -> Option<Self> {
        let text = (request.attribute)(&["filter_state", PLACE_STATE])?;
        let (country, asn) = str::from_utf8(&text).ok()?.split_once(' ')?;
        Some(Self { country: Self::country_code(country), asn: asn.parse().ok() })
    }

    pub fn country_code(text: &str) -> Option<[u8; 2]> {
        let letters: [u8; 2] = text.as_bytes().try_into().ok()?;
        if letters.iter().all(u8::is_ascii_alphabetic) {
            Some(letters.map(|it| it.to_ascii_uppercase()))
        } else {
            None
        }
    }
}

/// As Envoy's formatter writes it, with a dash for what is not known.
impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let country = self.country.as_ref().map_or("-".into(), |code| String::from_utf8_lossy(code));
        match self.asn {
            Some(asn) => write!(f, "{country} {asn}"),
            None => write!(f, "{country} -"),
        }
    }
}
