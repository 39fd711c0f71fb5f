//! `nilgate run`.

use std::fs::{self, File};
use std::net::{SocketAddr, TcpListener};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::support::client;
use crate::support::envoy::{metric, output};
use crate::support::limiter::Limiter;
use crate::support::origin::Origin;
use crate::support::process::{
    ADMIN_TOKEN, Process, STALLED_READER, TOKEN, eventually, free_address, logging_to,
};
use crate::support::redis::{PRIMARY_NAME, Redis};
use crate::support::shell::{Outcome, Shell, children, is_running, limited, limited_by_body, logged};

struct Run {
    process: Process,
    listen: SocketAddr,
    origin: Origin,
    shell: Shell,
}

impl Run {
    async fn start(policy: &Value, flags: &str, variables: &[(&str, &str)]) -> Self {
        let shell = Shell::with(policy.to_string());
        let origin = Origin::start().await;
        let listen = free_address();
        let mut command = shell.command(&line(origin.address, listen, flags));
        let mut process = Process::spawn(command.envs(variables.iter().copied()));
        logged(&mut process, "metrics at").await;
        Self { process, listen, origin, shell }
    }

    async fn statuses<const N: usize>(&self) -> [u16; N] {
        let mut statuses = [0; N];
        for status in &mut statuses {
            *status = client::get(self.listen, "/limited").status().await;
        }
        statuses
    }

    async fn comes_to_answer(&self, expected: u16) {
        eventually("the new policy applies", async || {
            client::get(self.listen, "/").status().await == expected
        })
        .await;
    }
}

/// Ends with the test. Unlike a [`Process`], it keeps the output that it was given.
struct Stopped(Child);

impl Drop for Stopped {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// The files in `folder` that any process has open.
fn open_in(folder: &Path) -> impl Iterator<Item = PathBuf> {
    let processes = fs::read_dir("/proc").unwrap().flatten();
    let descriptors = processes.filter_map(|it| fs::read_dir(it.path().join("fd")).ok()).flatten().flatten();
    let folder = folder.canonicalize().unwrap();
    descriptors.filter_map(|it| fs::read_link(it.path()).ok()).filter(move |file| file.starts_with(&folder))
}

fn line(upstream: SocketAddr, listen: SocketAddr, flags: &str) -> String {
    let admin = free_address();
    format!("run --policy policy.json --upstream {upstream} --listen {listen} --admin {admin} {flags}")
}

fn refuse_to_start(policy: &Value, flags: &str) -> Outcome {
    Shell::with(policy.to_string()).nilgate(&line(free_address(), free_address(), flags))
}

fn denying(range: &str) -> Value {
    json!({"version": 1, "deny": [range]})
}

/// With patience for a busy machine, and no fallback that could pass for Redis.
fn shared(limit: u32) -> Value {
    let mut policy = limited(limit);
    policy["limiter"] =
        json!({"cluster": "mine", "token": {"env": "MY_TOKEN"}, "timeout": "20s", "on_failure": "refuse"});
    policy
}

#[tokio::test]
async fn with_no_redis_it_counts_inside_envoy_and_says_so() {
    let run = Run::start(&shared(2), "", &[]).await;
    assert_eq!(run.statuses().await, [200, 200, 429]);
    assert_eq!(run.origin.count(), 2);
    assert!(run.process.log().contains("the policy's `limiter` is unused"));
}

#[tokio::test]
async fn its_own_limiter_and_another_share_one_redis() {
    let redis = Redis::start().await;
    let limiter = Limiter::start(&redis.url()).await;
    let own = Run::start(&shared(3), &format!("--redis {}", redis.url()), &[]).await;
    let other =
        Run::start(&shared(3), &format!("--limiter {}", limiter.address), &[("MY_TOKEN", TOKEN)]).await;
    assert_eq!(own.statuses().await, [200, 200]);
    assert_eq!(other.statuses().await, [200, 429]);
}

#[tokio::test]
async fn its_limiter_takes_every_redis_flag_and_shows_no_password() {
    let keys = Shell::with("");
    let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=redis -keyout key -out cert \
                   -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";
    output(Command::new("openssl").args(request.split_whitespace()).current_dir(keys.path("")));
    let [cert, key] = ["cert", "key"].map(|name| keys.path(name).display().to_string());
    let tls = |port| {
        format!("tls-port {port}\ntls-ca-cert-file {cert}\ntls-cert-file {cert}\ntls-key-file {key}\n")
    };
    let [port, sentinel_port] = [free_address().port(), free_address().port()];
    let primary = Redis::start_configured(&tls(port), &["--requirepass", "sesame-1"]).await;
    let watch = format!(
        "{}tls-replication yes\nrequirepass sesame-2\nsentinel monitor {PRIMARY_NAME} 127.0.0.1 {port} 1\n\
         sentinel auth-pass {PRIMARY_NAME} sesame-1\n",
        tls(sentinel_port)
    );
    let _sentinel = Redis::start_configured(&watch, &["--sentinel"]).await;

    let url = format!("rediss://:sesame-1@127.0.0.1:{sentinel_port}");
    let flags = format!(
        "--redis {url} --redis {url} --sentinel {PRIMARY_NAME} --sentinel-password sesame-2 --index-redis {url} \
         --index-sentinel {PRIMARY_NAME} --redis-ca {cert} --redis-cert {cert} --redis-key {key}"
    );
    let run = Run::start(&shared(1000), &flags, &[]).await;
    eventually("verdicts come", async || run.statuses().await == [200]).await;
    assert!(!primary.keys().await.is_empty());

    let shown = |id: u32| output(Command::new("ps").args(["-ww", "-o", "args=", "-p", &id.to_string()]));
    let listed: String = children(&run.process).into_iter().map(shown).collect();
    assert!(listed.contains("--index-sentinel=") && !listed.contains("sesame"), "{listed}");
}

#[tokio::test]
async fn redis_may_be_named_by_its_variable_which_other_limiters_override() {
    let redis = Redis::start().await;
    let variables = [("NILGATE_REDIS", &*redis.url()), ("MY_TOKEN", TOKEN)];
    let own = Run::start(&shared(1), "", &variables).await;
    assert_eq!(own.statuses().await, [200]);
    let limiter = Limiter::start(&redis.url()).await;
    let other = Run::start(&shared(1), &format!("--limiter {}", limiter.address), &variables).await;
    assert_eq!(other.statuses().await, [429]);
    assert_eq!(children(&other.process).len(), 1, "only Envoy");
}

#[tokio::test]
async fn logrotates_signals_make_it_and_its_limiter_reopen_their_logs() {
    let redis = Redis::start().await;
    let origin = Origin::start().await;
    let listen = free_address();
    let shell = Shell::with(shared(1).to_string());
    let limiter = free_address();
    let flags = format!("--redis {} --limiter-listen {limiter} --audit-log audit", redis.url());
    let mut command = shell.command(&line(origin.address, listen, &flags));
    let [out, err] = ["out", "err"].map(|name| File::create(shell.path(name)).unwrap());
    let run =
        Stopped(command.env("NILGATE_ADMIN_TOKEN", ADMIN_TOKEN).stdout(out).stderr(err).spawn().unwrap());
    // It holds the first files open.
    drop(command);
    let says = async |log: &str, text: &str| {
        let has_text = async || fs::read_to_string(shell.path(log)).is_ok_and(|it| it.contains(text));
        eventually(&format!("{log} says {text:?}"), has_text).await;
    };
    says("err", "metrics at").await;
    assert_eq!(client::get(listen, "/limited").status().await, 200);

    for (round, signal) in [Signal::USR1, Signal::HUP].into_iter().enumerate() {
        for log in ["out", "err", "audit"] {
            fs::rename(shell.path(log), shell.path(&format!("{log}.{round}"))).unwrap();
        }
        kill_process(Pid::from_child(&run.0), signal).unwrap();
        let is_rotated = |file: PathBuf| file.to_string_lossy().ends_with(&format!(".{round}"));
        eventually("the old files are let go", async || !open_in(&shell.path("")).any(is_rotated)).await;

        assert_eq!(client::get(listen, "/limited").status().await, 429);
        says("out", "GET /limited 429").await;
        let mut ban = shell.command(&format!("ban 192.0.2.{round} --policy policy.json --limiter {limiter}"));
        Outcome::of(ban.env("NILGATE_ADMIN_TOKEN", ADMIN_TOKEN)).succeeds();
        says("audit", &format!("192.0.2.{round}")).await;
        shell.write("policy.json", shared(1).to_string() + &" ".repeat(round + 1));
        says("err", "reloaded").await;
        assert!(!fs::read_to_string(shell.path("err")).unwrap().contains("starting it again"));
    }
}

#[tokio::test]
async fn beyond_loopback_the_admin_port_serves_only_metrics() {
    let origin = Origin::start().await;
    let listen = free_address();
    let admin = free_address();
    let mut policy = limited(1);
    policy["secrets"] = json!([TOKEN]);
    let shell = Shell::with(policy.to_string());
    let flags = format!("--upstream {} --listen {listen} --admin 0.0.0.0:{}", origin.address, admin.port());
    let mut process = Process::spawn(&mut shell.command(&format!("run --policy policy.json {flags}")));
    logged(&mut process, "metrics at").await;

    for path in ["/config_dump", "/", "/stats/../config_dump", "/stats/recentlookups", "//config_dump"] {
        assert_eq!(client::get(admin, path).status().await, 403, "{path}");
    }
    for path in ["/quitquitquit", "/drain_listeners", "/stats"] {
        assert_eq!(client::request(admin, "POST", path).status().await, 403, "{path}");
    }
    assert_eq!(client::get(admin, "/ready").status().await, 200);
    for status in [200, 429] {
        assert_eq!(client::get(listen, "/limited").status().await, status);
    }
    assert_eq!(metric(admin, "nilgate_decisions_total", &[("outcome", "refused")]).await, 1);
}

#[tokio::test]
async fn a_max_body_that_envoys_buffers_cannot_hold_needs_a_restart() {
    let mut run = Run::start(&limited(1), "", &[]).await;
    fs::write(run.shell.path("policy.json"), json!({"max_body": 500_000}).to_string()).unwrap();
    logged(&mut run.process, "restart to raise it").await;
    assert_eq!(run.statuses().await, [200, 429]);
}

#[tokio::test]
async fn it_reloads_however_the_file_is_saved() {
    let open = denying("192.0.2.0/24");
    let closed = denying("127.0.0.0/8");
    let run = Run::start(&open, "", &[]).await;
    let policy = run.shell.path("policy.json");
    let draft = run.shell.path("draft");

    fs::write(&policy, closed.to_string()).unwrap();
    run.comes_to_answer(403).await;

    fs::write(&draft, open.to_string()).unwrap();
    fs::rename(&draft, &policy).unwrap();
    run.comes_to_answer(200).await;

    fs::remove_file(&policy).unwrap();
    fs::write(&draft, closed.to_string()).unwrap();
    symlink(&draft, &policy).unwrap();
    run.comes_to_answer(403).await;
}

#[tokio::test]
async fn a_full_disk_under_the_log_stops_neither_it_nor_its_limiter() {
    serves_while_logging_to("exec 9>/dev/full").await;
}

#[tokio::test]
async fn nor_does_a_reader_of_the_log_that_has_stalled() {
    serves_while_logging_to(STALLED_READER).await;
}

async fn serves_while_logging_to(script: &str) {
    let redis = Redis::start().await;
    let origin = Origin::start().await;
    let listen = free_address();
    let shell = Shell::with(shared(2).to_string());
    let command = shell.command(&line(origin.address, listen, &format!("--redis {}", redis.url())));
    let mut process = Process::spawn(&mut logging_to(script, &command));
    process.listening(listen).await;
    let mut run = Run { process, listen, origin, shell };
    assert_eq!(run.statuses().await, [200, 200, 429]);

    for (range, status) in [("127.0.0.0/8", 403), ("192.0.2.0/24", 200)] {
        fs::write(run.shell.path("policy.json"), denying(range).to_string()).unwrap();
        run.comes_to_answer(status).await;
    }
    run.process.signal(Signal::TERM);
    eventually("it stops", async || run.process.exit_status().is_some_and(|status| status.success())).await;
}

#[tokio::test]
async fn a_bad_policy_is_reported_and_the_old_one_serves_on_with_its_counts() {
    let mut run = Run::start(&limited(2), "", &[]).await;
    assert_eq!(run.statuses().await, [200]);
    run.shell.write("policy.json", limited(9).to_string().replace("window", "widow"));
    logged(&mut run.process, "routes[0].limits[0]").await;
    fs::remove_file(run.shell.path("policy.json")).unwrap();
    logged(&mut run.process, "No such file").await;
    assert_eq!(run.statuses().await, [200, 429]);
    assert_eq!(run.process.log().matches("stays in force").count(), 2);

    run.shell.write("policy.json", denying("127.0.0.0/8").to_string());
    run.comes_to_answer(403).await;
}

#[tokio::test]
async fn a_reload_may_start_and_stop_reading_bodies() {
    let run = Run::start(&denying("192.0.2.0/24"), "--workers 1", &[]).await;
    let post = |body: Value| client::request(run.listen, "POST", "/limited").json(&body).status();

    run.shell.write("policy.json", limited_by_body(1).to_string());
    eventually("bodies are read", async || post(json!({})).await == 400).await;
    assert_eq!([post(json!({"user": "a"})).await, post(json!({"user": "a"})).await], [200, 429]);

    run.shell.write("policy.json", denying("192.0.2.0/24").to_string());
    eventually("bodies are not read", async || post(json!({})).await == 200).await;
}

#[tokio::test]
async fn a_reload_may_name_a_new_variable() {
    let run = Run::start(&denying("192.0.2.0/24"), "", &[("LATER_SECRET", TOKEN)]).await;
    let mut policy = denying("127.0.0.0/8");
    policy["secrets"] = json!([{"env": "LATER_SECRET"}]);
    run.shell.write("policy.json", policy.to_string());
    run.comes_to_answer(403).await;
}

#[tokio::test]
async fn no_signal_leaves_anything_running() {
    let redis = Redis::start().await;
    let mut signals = vec![Signal::INT, Signal::TERM];
    if cfg!(target_os = "linux") {
        signals.push(Signal::KILL);
    }
    for signal in signals {
        let mut run = Run::start(&limited(1), &format!("--redis {}", redis.url()), &[]).await;
        let started = children(&run.process);
        assert_eq!(started.len(), 2, "the limiter and Envoy");
        run.process.signal(signal);
        eventually("run exits", async || run.process.exit_status().is_some()).await;
        eventually("its children exit", async || !started.iter().copied().any(is_running)).await;
        if signal != Signal::KILL {
            assert!(run.process.exit_status().unwrap().success());
            assert_eq!(fs::read_dir(run.shell.path("")).unwrap().count(), 1, "only the policy is left");
        }
    }
}

#[tokio::test]
async fn it_fails_when_envoy_dies() {
    let mut run = Run::start(&limited(1), "", &[]).await;
    kill_process(Pid::from_raw(children(&run.process)[0] as i32).unwrap(), Signal::KILL).unwrap();
    eventually("run exits", async || run.process.exit_status().is_some()).await;
    assert_eq!(run.process.exit_status().unwrap().code(), Some(1));
    assert!(run.process.log().contains("Envoy stopped"));
}

#[tokio::test]
async fn a_limiter_that_dies_is_started_again_and_envoy_serves_on() {
    let redis = Redis::start().await;
    let run = Run::start(&shared(1000), &format!("--redis {}", redis.url()), &[]).await;
    let is_limiter =
        |id: &u32| fs::read_to_string(format!("/proc/{id}/comm")).unwrap().starts_with("nilgate");
    let limiter = children(&run.process).into_iter().find(is_limiter).unwrap();
    kill_process(Pid::from_raw(limiter as i32).unwrap(), Signal::KILL).unwrap();
    eventually("it says so", async || run.process.log().contains("starting it again")).await;
    eventually("verdicts come again", async || run.statuses().await == [200]).await;
}

#[test]
fn it_fails_when_envoy_cannot_load_the_module() {
    let shell = Shell::with(limited(1).to_string());
    shell.write(
        "spoil.sh",
        "#!/bin/sh\necho junk | tee nilgate-*/nilgate.wasm >&2\nexec \"$NILGATE_ENVOY\" \"$@\"\n",
    );
    // Copied by another process: a file that this one has written can be "busy" when it is run.
    Outcome::of(Command::new("install").args(["spoil.sh", "envoy"].map(|name| shell.path(name)))).succeeds();
    shell
        .nilgate(&line(free_address(), free_address(), "--envoy ./envoy"))
        .fails(1, "could not load the filter");
}

#[test]
fn it_says_what_is_missing() {
    refuse_to_start(&limited(1), "--envoy ./absent").fails(1, "Install Envoy");
    refuse_to_start(&limited(1), &format!("--limiter {}", free_address()))
        .fails(1, "NILGATE_TOKEN is not set");
    refuse_to_start(&json!({"version": 1, "secrets": [{"env": "NILGATE_SECRET"}]}), "")
        .fails(1, "export NILGATE_SECRET=");
    refuse_to_start(&json!({"version": 1, "rutes": []}), "").fails(1, "rutes");
    refuse_to_start(&limited(1), "--audit-log audit").fails(2, "--audit-log needs --redis");
    refuse_to_start(&limited(1), "--redis redis://127.0.0.1:1 --limiter 127.0.0.1:1")
        .fails(2, "cannot be used");
    let beyond_loopback = SocketAddr::from(([0; 4], free_address().port()));
    Shell::with(limited(1).to_string())
        .nilgate(&line(free_address(), beyond_loopback, ""))
        .fails(1, "--trusted-proxies none");
}

#[test]
fn it_says_when_a_port_is_busy() {
    let busy = TcpListener::bind("127.0.0.1:0").unwrap();
    let outcome =
        Shell::with(limited(1).to_string()).nilgate(&line(free_address(), busy.local_addr().unwrap(), ""));
    outcome.fails(1, "choose another with --listen");
}
