//! A fixed number of requests over kept-alive connections, each sent as soon as the last is answered.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::ops::Range;

use bytes::Bytes;
use futures_util::future::join_all;
use http_body_util::{BodyExt, Full};
use hyper::Request;
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use serde_json::json;
use tokio::net::TcpStream;

use super::index::Layout;

/// How many different things are asked for.
pub const IDS: u32 = 10_000;
const FIRST_CLIENT: Ipv4Addr = Ipv4Addr::new(100, 64, 0, 0);

#[derive(Clone, Copy, PartialEq)]
pub struct Load {
    /// How many addresses the requests come from, in turn.
    pub clients: u32,
    pub connections: usize,
    /// A login with the client's own `user`, in place of a GET.
    pub posts_json: bool,
}

pub fn id(number: u32) -> u64 {
    Layout::Days.id(3, (number % IDS).into())
}

pub fn path(number: u32) -> String {
    format!("/content/{}", id(number))
}

impl Load {
    pub const fn from(clients: u32) -> Self {
        Self { clients, connections: 64, posts_json: false }
    }

    pub fn client(self, number: u32) -> Ipv4Addr {
        Ipv4Addr::from_bits(FIRST_CLIENT.to_bits() + number % self.clients)
    }

    /// Returns how many got each status.
    pub async fn send(self, address: SocketAddr, requests: Range<u32>) -> BTreeMap<u16, usize> {
        let (requests, statuses) = (RefCell::new(requests), RefCell::new(BTreeMap::new()));
        let next = || requests.borrow_mut().next();
        let connection = async || {
            let stream = TcpStream::connect(address).await.unwrap();
            stream.set_nodelay(true).unwrap();
            let (mut sender, driver) = http1::handshake(TokioIo::new(stream)).await.unwrap();
            tokio::spawn(driver);
            while let Some(number) = next() {
                sender.ready().await.unwrap();
                let response = sender.send_request(self.request(number)).await.unwrap();
                *statuses.borrow_mut().entry(response.status().as_u16()).or_default() += 1;
                response.into_body().collect().await.unwrap();
            }
        };
        join_all((0..self.connections).map(|_| connection())).await;
        statuses.into_inner()
    }

    fn request(self, number: u32) -> Request<Full<Bytes>> {
        let client = self.client(number).to_string();
        let head = Request::get(path(number)).header("host", "bench").header("x-forwarded-for", &client);
        if !self.posts_json {
            return head.body(Full::default()).unwrap();
        }
        let login =
            json!({"user": format!("{client}@example.com"), "password": "correct horse", "stay": true});
        head.method("POST").header("content-type", "application/json").body(login.to_string().into()).unwrap()
    }
}
