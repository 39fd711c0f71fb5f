//! Stands between a limiter and Redis, to alter the clock or the replies that scripts see, or to lose an answer.

use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use redis::{Cmd, Script};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, copy};
use tokio::net::tcp::OwnedReadHalf;
use tokio::net::{TcpListener, TcpStream};

use crate::support::redis::Redis;

const CLOCK: &str = include_str!("clock.lua");
const ALTERED: &str = include_str!("altered.lua");

type Words = Vec<Vec<u8>>;

pub struct Relay {
    address: SocketAddr,
    orders: Arc<Mutex<Orders>>,
}

#[derive(Default)]
struct Orders {
    now_ms: Option<u64>,
    /// Goes before each script.
    preamble: Option<String>,
    /// From a script's hash to its hash with the preamble.
    hashes: HashMap<Vec<u8>, Vec<u8>>,
    hang_up: bool,
}

impl Relay {
    pub async fn start(redis: &Redis) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let relay = Self { address: listener.local_addr().unwrap(), orders: Arc::default() };
        let (redis, orders) = (redis.address, relay.orders.clone());
        tokio::spawn(async move {
            while let Ok((limiter, _)) = listener.accept().await {
                tokio::spawn(serve(limiter, redis, orders.clone()));
            }
        });
        relay
    }

    pub fn url(&self) -> String {
        format!("redis://{}", self.address)
    }

    pub fn set_clock(&self, now_ms: u64) {
        let mut orders = self.orders.lock().unwrap();
        orders.now_ms = Some(now_ms);
        orders.preamble = Some(CLOCK.into());
    }

    /// `change` is Lua that may set `reply`, the reply to the command `name` with the arguments `...`.
    /// It also meets a plain SET.
    pub fn alter_scripts(&self, change: &str) {
        self.orders.lock().unwrap().preamble = Some(ALTERED.replace("CHANGE", change));
    }

    /// The next call about a sliding window reaches Redis, and the connection closes before its answer.
    pub fn lose_next_answer(&self) {
        self.orders.lock().unwrap().hang_up = true;
    }
}

async fn serve(limiter: TcpStream, redis: SocketAddr, orders: Arc<Mutex<Orders>>) -> io::Result<()> {
    let redis = TcpStream::connect(redis).await?;
    limiter.set_nodelay(true)?;
    redis.set_nodelay(true)?;
    let ((commands, mut to_limiter), (mut answers, mut to_redis)) =
        (limiter.into_split(), redis.into_split());
    let forward = async {
        let mut commands = BufReader::new(commands);
        loop {
            let mut words = read_command(&mut commands).await?;
            let is_last = orders.lock().unwrap().apply(&mut words);
            to_redis.write_all(&Cmd::new().arg(words).get_packed_command()).await?;
            if is_last {
                return Ok(());
            }
        }
    };
    tokio::select! {
        outcome = forward => outcome,
        outcome = copy(&mut answers, &mut to_limiter) => outcome.map(drop),
    }
}

impl Orders {
    /// Rewrites a script call, and says whether to hang up after it.
    fn apply(&mut self, words: &mut Words) -> bool {
        if words[0] == b"SET" && self.preamble.is_some() && self.now_ms.is_none() {
            let call = ["EVAL", "return redis.pcall('SET', KEYS[1], unpack(ARGV))", "1"];
            words.splice(..1, call.map(Vec::from));
        }
        if !words[0].starts_with(b"EVAL") {
            return false;
        }
        if let Some(now_ms) = self.now_ms {
            // The deadline is by the real clock.
            words.pop();
            words.push(u64::MAX.to_string().into());
            words.push(now_ms.to_string().into());
        }
        if let Some(preamble) = &self.preamble {
            if words[0] == b"EVAL" {
                let source = String::from_utf8(words[1].clone()).unwrap();
                let altered = format!("{preamble}{source}");
                let [before, after] = [&source, &altered].map(|it| Script::new(it).get_hash().into());
                self.hashes.insert(before, after);
                words[1] = altered.into();
            } else if let Some(hash) = self.hashes.get(&words[1]) {
                words[1] = hash.clone();
            }
        }
        let is_about_window = words.iter().any(|word| word.starts_with(b"ng1:test:sw:"));
        is_about_window && std::mem::take(&mut self.hang_up)
    }
}

async fn read_command(stream: &mut BufReader<OwnedReadHalf>) -> io::Result<Words> {
    let mut words = Vec::new();
    for _ in 0..read_length(stream).await? {
        let mut word = vec![0; read_length(stream).await?];
        stream.read_exact(&mut word).await?;
        stream.read_u16().await?;
        words.push(word);
    }
    Ok(words)
}

async fn read_length(stream: &mut BufReader<OwnedReadHalf>) -> io::Result<usize> {
    let mut line = String::new();
    stream.read_line(&mut line).await?;
    line.get(1..).unwrap_or_default().trim_end().parse().map_err(io::Error::other)
}
