//! Debian's nginx with one worker, bare or with a limit in Lua and Redis.

use std::fs;
use std::net::SocketAddr;

use nilgate_engine::meter::Meter;
use tempfile::TempDir;

use crate::support::nginx::{around, nginx};
use crate::support::process::{Process, free_address};
use crate::support::redis::Redis;

const MODULES: &str = "load_module /usr/lib/nginx/modules/ndk_http_module.so;
                       load_module /usr/lib/nginx/modules/ngx_http_lua_module.so;";

pub struct Nginx {
    pub address: SocketAddr,
    pub process: Process,
    _folder: TempDir,
}

impl Nginx {
    pub async fn start(origin: SocketAddr, limit: Option<(Meter, &Redis)>) -> Self {
        let (address, folder) = (free_address(), TempDir::new().unwrap());
        let (modules, access) = match limit {
            Some((meter, redis)) => (MODULES, access(meter, redis).await),
            None => ("", String::new()),
        };
        let http = format!(
            "upstream origin {{ server {origin}; keepalive 128; keepalive_requests 1000000; }}
             server {{
               listen {address}; keepalive_requests 1000000;
               location / {{ {access} proxy_pass http://origin; proxy_http_version 1.1; proxy_set_header Connection ''; }}
             }}"
        );
        fs::write(folder.path().join("nginx.conf"), format!("{modules}{}", around(&http))).unwrap();
        let mut process = Process::spawn(&mut nginx(&folder));
        process.listening(address).await;
        Self { address, process, _folder: folder }
    }
}

/// One script call for each request, on a pooled connection.
async fn access(meter: Meter, redis: &Redis) -> String {
    let (hash, port) = (super::load_script(redis).await, redis.address.port());
    let (limit, window_us) = (meter.limit, meter.window_ms * 1000);
    format!(
        "access_by_lua_block {{
           local redis = require('nginx.redis'):new()
           assert(redis:connect('127.0.0.1', {port}))
           local fits = assert(redis:evalsha('{hash}', 1, ngx.var.remote_addr, {limit}, {window_us}, ngx.var.request_id))
           redis:set_keepalive(60000, 128)
           if fits == 0 then return ngx.exit(429) end
         }}"
    )
}
