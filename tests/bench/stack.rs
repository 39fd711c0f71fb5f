//! A proxy with one worker, a limiter and Redis where they count, and what they have used.

use std::net::SocketAddr;
use std::path::Path;

use nilgate_engine::meter::Meter;
use nilgate_engine::policy::Policy;
use serde_json::{Value, json};

use crate::peers::limitador::{self, Limitador};
use crate::peers::nginx::Nginx;
use crate::peers::{local_ratelimit, module};
use crate::scenario::Contender;
use crate::support::envoy::{Builder, Envoy, manager};
use crate::support::limiter::Limiter;
use crate::support::process::Process;
use crate::support::redis::Redis;

const MOST_LOCAL_CLIENTS: u32 = 20_000;

pub struct Stack {
    proxy: Proxy,
    service: Option<Service>,
    redis: Option<Redis>,
}

enum Proxy {
    Envoy(Envoy),
    Nginx(Nginx),
}

enum Service {
    Limiter(Box<Limiter>),
    Limitador(Limitador),
}

impl Stack {
    /// A peer takes the size of the first limit in `policy`.
    pub async fn start(contender: Contender, mut policy: Value, origin: SocketAddr) -> Self {
        use Contender::*;
        let (mut service, mut redis) = (None, None);
        if matches!(contender, Shared | Whole | Module(_) | AskingFloor | Limitador | NginxLua) {
            redis = Some(Redis::start().await);
        }
        if matches!(contender, Nginx | NginxLua) {
            let nginx = self::Nginx::start(origin, redis.as_ref().map(|redis| (meter(&policy), redis))).await;
            return Self { proxy: Proxy::Nginx(nginx), service, redis };
        }
        let envoy = |policy: &Value| Envoy::builder(policy, origin).workers(1);
        let mut builder = match (contender, &redis) {
            (Bare, _) => with_filter(envoy(&json!({})), |_| None),
            (EmptyFilter, _) => with_module(envoy(&json!({})), &module("empty")),
            (LocalRatelimit, _) => {
                let filter = local_ratelimit(meter(&policy), MOST_LOCAL_CLIENTS);
                with_filter(envoy(&policy), |_| Some(filter))
            }
            (Limitador, Some(redis)) => {
                let peer = self::Limitador::start(meter(&policy), redis).await;
                let address = peer.address;
                service = Some(Service::Limitador(peer));
                with_filter(envoy(&policy), move |bootstrap| Some(limitador::wire(bootstrap, address)))
            }
            (_, Some(redis)) => {
                let (limiter, section) = (Limiter::start(&redis.url()).await, &mut policy["limiter"]);
                (section["cluster"], section["token"]) = (json!("limiter"), json!({"env": "NILGATE_TOKEN"}));
                // A request with no verdict gets 503, so the cheaper fallback cannot pass for the limiter.
                (section["timeout"], section["on_failure"]) = (json!("2s"), json!("refuse"));
                let builder = envoy(&policy).limiter(limiter.address);
                service = Some(Service::Limiter(Box::new(limiter)));
                builder
            }
            (_, None) => envoy(&policy),
        };
        builder = match contender {
            Module(path) => with_module(builder, path),
            Floor | AskingFloor => with_module(builder, &module("floor")),
            _ => builder,
        };
        if contender != Whole {
            builder = builder.edit(remove_surroundings);
        }
        Self { proxy: Proxy::Envoy(builder.start().await), service, redis }
    }

    pub fn address(&self) -> SocketAddr {
        match &self.proxy {
            Proxy::Envoy(envoy) => envoy.address,
            Proxy::Nginx(nginx) => nginx.address,
        }
    }

    pub fn envoy(&self) -> &Envoy {
        let Proxy::Envoy(envoy) = &self.proxy else { panic!("this stack has no Envoy") };
        envoy
    }

    pub fn has_service(&self) -> bool {
        self.service.is_some()
    }

    pub fn redis(&self) -> &Redis {
        self.redis.as_ref().expect("this stack has no Redis")
    }

    /// User and system time so far, of the proxy, the limiter and Redis.
    pub fn cpu_us(&self) -> [f64; 3] {
        self.each(Process::cpu_us)
    }

    /// Of the proxy, the limiter and Redis.
    pub fn resident_mib(&self) -> [f64; 3] {
        self.each(Process::resident_mib)
    }

    fn each(&self, measure: impl Fn(&Process) -> f64) -> [f64; 3] {
        let proxy = match &self.proxy {
            Proxy::Envoy(envoy) => &envoy.process,
            Proxy::Nginx(nginx) => &nginx.process,
        };
        let service = self.service.as_ref().map(|service| match service {
            Service::Limiter(limiter) => &limiter.process,
            Service::Limitador(limitador) => &limitador.process,
        });
        [Some(proxy), service, self.redis.as_ref().map(|it| &it.process)].map(|it| it.map_or(0.0, &measure))
    }
}

fn meter(policy: &Value) -> Meter {
    *Policy::parse(&policy.to_string(), &|_| None).unwrap().routes[0].gates.limits().next().unwrap().meter()
}

/// In place of nilgate's.
fn with_filter(
    builder: Builder,
    filter: impl FnOnce(&mut Value) -> Option<Value> + Send + 'static,
) -> Builder {
    builder.edit(|bootstrap| {
        let filter = filter(bootstrap);
        let filters = manager(bootstrap)["http_filters"].as_array_mut().unwrap();
        filters.splice(..filters.len() - 1, filter);
    })
}

fn with_module(builder: Builder, module: &Path) -> Builder {
    let code = json!({"local": {"filename": module}});
    builder.edit(|it| manager(it)["http_filters"][0]["typed_config"]["config"]["vm_config"]["code"] = code)
}

/// Bare Envoy has no access log, and strips no headers.
fn remove_surroundings(bootstrap: &mut Value) {
    let manager = manager(bootstrap);
    manager["access_log"] = json!([]);
    manager["early_header_mutation_extensions"] = json!([]);
}
