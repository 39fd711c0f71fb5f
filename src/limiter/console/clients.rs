//! Looks a client or a network up, and acts on it, with the code that the commands use.

use std::collections::BTreeSet;
use std::sync::Arc;

use nilgate_engine::protocol::is_name;
use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;

use super::fleet::Span;
use super::groups::Passing;
use super::policies::{self, Opened};
use super::snapshot::Snapshot;
use super::{off_thread, snapshot};
use crate::api::admin::{act, look_up};
use crate::api::refusal::Refusal;
use crate::api::validate::Invalid;
use crate::operator::{ActionPlan, CustomerQuery, Inspection, OperatorAction};
use crate::{Service, now_ms};

const MAX_OPERATOR_BYTES: usize = 64;

#[derive(Deserialize)]
pub struct ClientRequest {
    site: String,
    names: Vec<String>,
    /// What to do; with none, the client is only looked up.
    #[serde(rename = "deed")]
    pub action: Option<OperatorAction>,
    #[serde(default)]
    reason: String,
    /// The name that the operator gave, which is not checked.
    #[serde(default)]
    operator: String,
}

#[derive(Serialize)]
pub struct ClientResponse {
    names: Vec<String>,
    /// What the action did. `answer` is from after it.
    outcome: Option<String>,
    /// After an unban: a limit still blocks the client.
    needs_reset: bool,
    /// The limits on which it can have an override.
    limits: BTreeSet<String>,
    /// For a network, what a ban would have hit in the last hour.
    passing: Option<Passing>,
    #[serde(flatten)]
    answer: Inspection,
}

pub async fn handle(service: Arc<Service>, asked: ClientRequest) -> Result<ClientResponse, Refusal> {
    let mistake = |cause: String| Refusal::Invalid(Invalid::Malformed(cause));
    if !is_name(&asked.site) || asked.operator.len() > MAX_OPERATOR_BYTES {
        return Err(mistake(format!(
            "the site must be a namespace, and your name at most {MAX_OPERATOR_BYTES} bytes"
        )));
    }
    let envoys = snapshot::envoys(&service.store, &asked.site, now_ms()).await.ok_or(Refusal::NoRedis)?;
    let opened = policies::current(&service, &asked.site, &envoys).await.map_err(mistake)?;
    let runtime = Handle::current();
    off_thread(move || asked.run(&service, &opened, &runtime)).await?.map_err(mistake)
}

impl ClientRequest {
    fn run(&self, service: &Service, opened: &Opened, runtime: &Handle) -> Result<ClientResponse, String> {
        if let Some(cause) = &opened.keyless {
            return Err(cause.clone());
        }
        let ask = |lookup| runtime.block_on(look_up(service, lookup)).map_err(|refusal| refusal.to_string());
        let query = CustomerQuery::open(&opened.policy, &self.names, &ask, now_ms())?;
        let carry_out = |action| {
            let operator = format!("{} (console)", self.operator.trim());
            let ActionPlan { act: order, outcome } =
                query.plan(action, operator.trim_start(), &self.reason)?;
            runtime.block_on(act(service, order)).map(|()| outcome).map_err(|refusal| refusal.to_string())
        };
        let outcome = self.action.as_ref().map(carry_out).transpose()?;
        let mut answer = query.inspect()?;
        if opened.lacks_lists {
            answer.unchecked.push("allow and deny (too long to announce)".into());
        }
        let needs_reset =
            matches!(self.action, Some(OperatorAction::Unban)) && answer.blocked && query.needs_reset()?;
        let passing = query.network.and_then(|network| {
            let snapshot =
                runtime.block_on(Snapshot::take(&service.store, &self.site, Span::Hour, now_ms()))?;
            Some(Passing::of(network, &snapshot))
        });
        Ok(ClientResponse {
            limits: query.own_limits(),
            names: query.names,
            outcome,
            needs_reset,
            passing,
            answer,
        })
    }
}
