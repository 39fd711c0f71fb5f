//! The databases that give `country` and `asn`. Envoy reads them for the filter; `explain` and `replay` read them here.

use std::net::IpAddr;
use std::path::{PathBuf, absolute};
use std::sync::Arc;

use anyhow::{Context, ensure};
use maxminddb::{LookupResult, Reader, WithinOptions, path};
use nilgate_engine::base::Place;
use nilgate_engine::policy::Policy;
use nilgate_engine::request::SourceKind;

/// How many of a database's first networks show what it has.
const SAMPLE: usize = 1000;

#[derive(Clone, Default, clap::Args)]
pub struct GeoIp {
    /// A database in MaxMind's format, for the sources `country` and `asn` (repeats)
    #[arg(long = "geoip", value_name = "FILE.mmdb", value_parser = |path: &str| Database::open(path).map_err(|it| format!("{it:#}")))]
    databases: Vec<Database>,
}

#[derive(Clone)]
pub struct Database {
    pub path: PathBuf,
    reader: Arc<Reader<Vec<u8>>>,
    has_country: bool,
    has_asn: bool,
}

impl GeoIp {
    pub fn for_country(&self) -> Option<&Database> {
        self.databases.iter().find(|database| database.has_country)
    }

    pub fn for_asn(&self) -> Option<&Database> {
        self.databases.iter().find(|database| database.has_asn)
    }

    /// Fails if the policy reads what no database has. Every client would then seem to come from nowhere.
    pub fn check_policy(&self, policy: &Policy) -> anyhow::Result<()> {
        for (name, kind, database) in
            [("country", SourceKind::Country, self.for_country()), ("asn", SourceKind::Asn, self.for_asn())]
        {
            ensure!(
                database.is_some() || !policy.reads(&kind),
                "the policy reads `{name}`: give --geoip with a database that has it"
            );
        }
        Ok(())
    }

    /// What Envoy's GeoIP filter would find.
    pub fn place(&self, address: IpAddr) -> Place {
        let find = |database: Option<&Database>| Some(read(&database?.reader.lookup(address).ok()?));
        Place {
            country: find(self.for_country()).and_then(|place| place.country),
            asn: find(self.for_asn()).and_then(|place| place.asn),
        }
    }
}

impl Database {
    fn open(path: &str) -> anyhow::Result<Self> {
        ensure!(
            path.ends_with(".mmdb"),
            "Envoy takes only a file whose name ends in .mmdb; unpack an archive first"
        );
        let reader = Reader::from_source(std::fs::read(path)?).context("it is not in MaxMind's format")?;
        let places = Vec::from_iter(
            reader.networks(WithinOptions::default())?.take(SAMPLE).flatten().map(|it| read(&it)),
        );
        let has_country = places.iter().any(|place| place.country.is_some());
        let has_asn = places.iter().any(|place| place.asn.is_some());
        ensure!(
            has_country || has_asn,
            "it has neither `country.iso_code` nor `autonomous_system_number`, which Envoy reads"
        );
        Ok(Self { path: absolute(path)?, reader: Arc::new(reader), has_country, has_asn })
    }
}

fn read(found: &LookupResult<'_, Vec<u8>>) -> Place {
    let country = found.decode_path::<&str>(&path!["country", "iso_code"]).ok().flatten();
    let asn = found.decode_path::<u32>(&path!["autonomous_system_number"]).ok().flatten();
    Place { country: country.and_then(Place::country_code), asn: asn.filter(|asn| *asn > 0) }
}
