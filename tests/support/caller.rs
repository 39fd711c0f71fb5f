//! Calls a limiter as a filter does, on one HTTP/2 connection.

use std::sync::Arc;
use std::time::Duration;

use axum::http::Request;
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http2::{self, SendRequest};
use hyper_util::rt::{TokioExecutor, TokioIo};
use nilgate_engine::protocol::{
    BATCH_PATH, Batch, Change, SYNC_PATH, SyncRequest, SyncResponse, Verdict, Verdicts,
};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::client::Reply;
use super::draw::{Draw, batch};
use super::limiter::Limiter;
use super::process::{PATIENCE, TOKEN, eventually};

#[derive(Clone)]
pub struct Caller {
    sender: SendRequest<Full<Bytes>>,
    pub namespace: Arc<str>,
}

impl Caller {
    pub async fn connect(limiter: &Limiter) -> Self {
        let stream = TcpStream::connect(limiter.address).await.unwrap();
        stream.set_nodelay(true).unwrap();
        let (sender, connection) =
            http2::handshake(TokioExecutor::new(), TokioIo::new(stream)).await.unwrap();
        tokio::spawn(connection);
        let caller = Self { sender, namespace: "test".into() };
        // The limiter keeps an idle connection only once it has seen the token on it.
        caller.post("/", "").await;
        caller
    }

    pub fn within(&self, namespace: &str) -> Self {
        Self { sender: self.sender.clone(), namespace: namespace.into() }
    }

    pub async fn post(&self, path: &str, body: impl Into<Bytes>) -> Reply {
        let request = Request::post(format!("http://limiter{path}"));
        let request = request.header("authorization", format!("Bearer {TOKEN}")).body(Full::new(body.into()));
        let response = timeout(PATIENCE, self.sender.clone().send_request(request.unwrap())).await;
        let (head, body) = response.expect("the limiter never answered").unwrap().into_parts();
        let body = body.collect().await.unwrap().to_bytes();
        Reply { status: head.status.as_u16(), headers: head.headers, body, trailers: Default::default() }
    }

    /// The verdicts, or a status other than 200.
    pub async fn send(&self, batch: &Batch) -> Result<Vec<Option<Verdict>>, u16> {
        self.exchange::<Verdicts>(BATCH_PATH, batch).await.map(|answer| answer.verdicts)
    }

    pub async fn try_sync(&self, sync: SyncRequest) -> Result<SyncResponse, u16> {
        self.exchange(SYNC_PATH, &SyncRequest { namespace: self.namespace.clone(), ..sync }).await
    }

    pub async fn sync(&self, sync: SyncRequest) -> SyncResponse {
        self.try_sync(sync).await.unwrap()
    }

    pub async fn try_ask(&self, draws: &[&Draw]) -> Result<Option<Verdict>, u16> {
        Ok(self.send(&batch(&self.namespace, &[], &[question(draws)])).await?.remove(0))
    }

    /// Gives up on Redis after a tenth of a second.
    pub async fn try_in_haste(&self, questions: &[Vec<Draw>]) -> Result<Vec<Option<Verdict>>, u16> {
        let mut batch = batch(&self.namespace, &[], questions);
        batch.questions.iter_mut().for_each(|question| question.patience_ms = 100);
        self.send(&batch).await
    }

    /// Waits until the key's Redis answers, and returns how long that took.
    pub async fn recovered(&self, draw: &Draw) -> Duration {
        let probe = [vec![draw.peek()]];
        eventually("verdicts come", async || self.try_in_haste(&probe).await.is_ok_and(|it| it[0].is_some()))
            .await
    }

    pub async fn ask(&self, draws: &[&Draw]) -> Verdict {
        self.try_ask(draws).await.unwrap().expect("no verdict")
    }

    /// Asks in one batch.
    pub async fn ask_all(&self, questions: impl IntoIterator<Item = Vec<Draw>>) -> Vec<Verdict> {
        let batch = batch(&self.namespace, &[], &Vec::from_iter(questions));
        self.send(&batch).await.unwrap().into_iter().map(|verdict| verdict.expect("no verdict")).collect()
    }

    pub async fn fits(&self, draws: &[&Draw]) -> bool {
        self.ask(draws).await.waits_ms.is_empty()
    }

    /// How many fit, of `count` such questions in one batch.
    pub async fn admitted(&self, count: usize, draws: &[&Draw]) -> usize {
        let verdicts = self.ask_all(vec![question(draws); count]).await;
        verdicts.iter().filter(|verdict| verdict.waits_ms.is_empty()).count()
    }

    pub async fn settle(&self, draw: &Draw, change: Change) {
        self.send(&batch(&self.namespace, &[(draw.clone(), change)], &[])).await.unwrap();
    }

    /// What a window holds, up to its limit: found from the largest cost that still fits.
    pub async fn spent(&self, draw: &Draw) -> u32 {
        let limit = draw.counter.meter.limit;
        let (mut fitting, mut too_large) = (0, limit + 1);
        while too_large - fitting > 1 {
            let cost = fitting.midpoint(too_large);
            *if self.fits(&[&draw.cost(cost).peek()]).await { &mut fitting } else { &mut too_large } = cost;
        }
        limit - fitting
    }

    pub async fn exchange<T: DeserializeOwned>(
        &self,
        path: &str,
        message: &impl Serialize,
    ) -> Result<T, u16> {
        match self.post(path, serde_json::to_vec(message).unwrap()).await {
            Reply { status: 200, body, .. } => Ok(serde_json::from_slice(&body).unwrap()),
            reply => Err(reply.status),
        }
    }
}

fn question(draws: &[&Draw]) -> Vec<Draw> {
    draws.iter().copied().cloned().collect()
}
