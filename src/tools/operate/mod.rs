//! Looks a customer up, and acts on them, through a limiter. Keys are made from the policy, as the filter does.

mod client;

use std::path::PathBuf;

use anyhow::{Error, bail};
use nilgate_engine::protocol::{ACT_PATH, LOOKUP_PATH};
use nilgate_limiter::now_ms;
use nilgate_limiter::operator::{ActionPlan, CustomerQuery, Inspection, OperatorAction};
use tokio::runtime::Builder;

use self::client::AdminClient;
pub(crate) use self::client::{ADMIN_TOKEN_VARIABLE, READ_TOKEN_VARIABLE};
use crate::envoy_config::Endpoint;
use crate::policy_file::PolicyFile;

#[derive(clap::Args)]
#[command(
    after_help = "NILGATE_ADMIN_TOKEN must hold the limiter's admin token. For `inspect`, NILGATE_READ_TOKEN will do."
)]
pub struct Customer {
    /// An address, an account or a phone number; up to three of one customer's. Or one network
    #[arg(required = true, value_name = "WHO")]
    names: Vec<String>,
    /// The policy that the Envoys run
    #[arg(long, value_name = "FILE", env = "NILGATE_POLICY")]
    policy: PathBuf,
    /// Any one limiter, at HOST:PORT or https://HOST:PORT
    #[arg(long, value_name = "HOST:PORT", env = "NILGATE_LIMITER", default_value = "127.0.0.1:8470")]
    limiter: Endpoint,
    /// The authorities that sign an https limiter's certificate [default: the system's]
    #[arg(long, value_name = "FILE", env = "NILGATE_LIMITER_CA")]
    limiter_ca: Option<PathBuf>,
}

/// A result, with the customer's names as the query read them.
pub struct Named<T> {
    pub names: Vec<String>,
    pub result: T,
}

impl Customer {
    /// Finds what blocks the customer, and until when.
    pub fn inspect(&self) -> anyhow::Result<Named<Inspection>> {
        self.query(|query, _| query.inspect().map_err(Error::msg))
    }

    /// Carries out `action`, and returns what was done.
    pub fn act(&self, action: OperatorAction, reason: &str) -> anyhow::Result<Named<ActionPlan>> {
        self.query(|query, client| {
            let operator = std::env::var("USER").unwrap_or_else(|_| "unknown".into());
            let mut plan = query.plan(&action, &operator, reason).map_err(Error::msg)?;
            client.post::<()>(ACT_PATH, &plan.act)?;
            // The unban is done, so a failure to look further is no failure of the command.
            if matches!(action, OperatorAction::Unban) && query.needs_reset().unwrap_or(false) {
                plan.outcome += "; a limit still blocks them, and retries can earn a ban (`reset` clears it)";
            }
            Ok(plan)
        })
    }

    fn query<T>(
        &self,
        work: impl FnOnce(&CustomerQuery<'_>, &AdminClient<'_>) -> anyhow::Result<T>,
    ) -> anyhow::Result<Named<T>> {
        let file = PolicyFile::load(&self.policy)?;
        if let Some(name) = file.key_secret_variable().filter(|name| std::env::var(name).is_err()) {
            bail!("{name} is not set; without the policy's `key_secret`, no client's key can be made");
        }
        // A worker thread notices when the limiter closes a kept connection between two calls.
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let outcome =
            AdminClient::new(&runtime, &self.limiter, self.limiter_ca.as_deref()).and_then(|client| {
                let ask = |lookup| client.post(LOOKUP_PATH, &lookup).map_err(|error| format!("{error:#}"));
                let query =
                    CustomerQuery::open(&file.policy, &self.names, &ask, now_ms()).map_err(Error::msg)?;
                Ok(Named { result: work(&query, &client)?, names: query.names.to_vec() })
            });
        // A DNS look-up that hangs must not outlast the timeout.
        runtime.shutdown_background();
        outcome
    }
}
