//! Where `run` counts, which its flags decide whatever the policy says.

use serde_json::json;

use crate::policy_file::{LIMITER_CLUSTER, PolicyFile, TOKEN_VARIABLE};

#[derive(Clone, Copy, PartialEq)]
pub enum Counting {
    Embedded,
    /// `--redis`, or its variable
    OwnLimiter,
    /// `--limiter`
    OtherLimiters,
}

impl Counting {
    /// Makes the policy's `limiter` section match. Envoy's clusters are fixed at the start, so reloads need it too.
    pub fn fit(self, file: PolicyFile) -> anyhow::Result<PolicyFile> {
        if self != Self::Embedded {
            let file = file.with_limiter()?;
            file.require_key_secret()?;
            return file.edit(|fields| {
                fields["limiter"]["cluster"] = json!(LIMITER_CLUSTER);
                if self == Self::OwnLimiter {
                    fields["limiter"]["token"] = json!({"env": TOKEN_VARIABLE});
                }
            });
        }
        if file.policy.limiter.is_none() {
            return Ok(file);
        }
        say!(
            "note: with neither --redis nor --limiter, the policy's `limiter` is unused: counting inside Envoy"
        );
        file.edit(|fields| drop(fields.shift_remove("limiter")))
    }

    pub fn place(self) -> &'static str {
        match self {
            Self::Embedded => "inside Envoy",
            Self::OwnLimiter => "in Redis",
            Self::OtherLimiters => "through the limiter",
        }
    }
}
