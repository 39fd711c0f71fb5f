//! `nilgate ban`, `unban`, `reset` and `inspect`. They make keys from the policy, as the filter does.

mod act;
mod client;
mod inspect;

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;

use anyhow::{bail, ensure};
use nilgate_engine::operator::{Customer, MAX_NAMES};
use nilgate_engine::policy::{Policy, Span};
use nilgate_engine::protocol::{Batch, Found, LOOKUP_PATH, Lookup, Mark};

pub use self::act::{ban, reset, unban};
pub use self::client::ADMIN_TOKEN_VARIABLE;
use self::client::Client;
pub use self::inspect::inspect;
use super::envoy::Endpoint;
use super::policy_file::PolicyFile;

#[derive(clap::Args)]
#[command(after_help = "NILGATE_ADMIN_TOKEN must hold the limiter's admin token.")]
pub struct Target {
    /// An address, an account or a phone number; up to three of one customer's
    #[arg(required = true, value_name = "WHO")]
    names: Vec<String>,
    /// The policy that the Envoys run
    #[arg(long, value_name = "FILE", env = "NILGATE_POLICY")]
    policy: PathBuf,
    /// Any one limiter
    #[arg(long, value_name = "HOST:PORT", env = "NILGATE_LIMITER", default_value = "127.0.0.1:8470")]
    limiter: Endpoint,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct Change {
    #[command(flatten)]
    target: Target,
    /// For the audit log and for `inspect`; the client never sees it
    #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
    reason: String,
}

#[derive(clap::Args)]
pub struct BanArguments {
    #[command(flatten)]
    change: Change,
    /// How long it lasts
    #[arg(long = "for", value_name = "TIME", default_value = "1h", value_parser = span)]
    lasts: Span,
}

/// One customer, at one limiter.
struct Case {
    policy: Policy,
    names: Vec<String>,
    client: Client,
    json: bool,
}

impl Case {
    fn open(Target { names, policy, limiter, json }: Target) -> anyhow::Result<Self> {
        ensure!(names.len() <= MAX_NAMES, "give at most {MAX_NAMES} names, all of one customer");
        let names = names.iter().map(|name| read_name(name.trim())).collect::<anyhow::Result<_>>()?;
        let file = PolicyFile::load(&policy)?;
        if let Some(name) = file.key_secret_variable().filter(|name| std::env::var(name).is_err()) {
            bail!("{name} is not set; without the policy's `key_secret`, no client's key can be made");
        }
        Ok(Self { policy: file.policy, names, client: Client::new(limiter)?, json })
    }

    fn customer(&self) -> Customer<'_> {
        Customer { policy: &self.policy, names: &self.names }
    }

    fn batch(&self) -> Batch {
        Batch { namespace: self.policy.namespace.clone(), ..Batch::default() }
    }

    fn look_up(&self, lookup: &Lookup) -> anyhow::Result<Found> {
        self.client.post(LOOKUP_PATH, lookup)
    }

    /// The live tags, bans and orders that name the customer.
    fn marks(&self) -> anyhow::Result<Vec<Mark>> {
        let lookup =
            Lookup { batch: self.batch(), subjects: self.customer().subjects(), reports: Vec::new() };
        Ok(self.look_up(&lookup)?.marks)
    }
}

/// What is meant for an address must not be taken for an account.
fn read_name(name: &str) -> anyhow::Result<String> {
    if name.parse::<ipnet::IpNet>().is_ok() {
        bail!("{name} is a range; name one address, or put the range in the policy's `deny`");
    }
    let is_octet = |part: &str| part.len() <= 3 && part.parse::<u16>().is_ok();
    let is_dotted = name.split('.').count() == 4 && name.split('.').all(is_octet);
    ensure!(!is_dotted || name.parse::<IpAddr>().is_ok(), "{name} is not a valid address");
    Ok(name.parse::<SocketAddr>().map_or_else(|_| name.to_owned(), |socket| socket.ip().to_string()))
}

fn span(text: &str) -> Result<Span, String> {
    serde_json::Value::from(text).try_into()
}
