//! An origin that records what reaches it. It speaks HTTP/1.1 and HTTP/2.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use axum::Router;
use axum::body::to_bytes;
use axum::extract::Request;
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::response::IntoResponse;
use axum::serve::ListenerExt;
use bytes::Bytes;
use tokio::net::TcpSocket;
use tokio::task::JoinHandle;

#[derive(Clone, Debug)]
pub struct Seen {
    pub method: Method,
    pub uri: Uri,
    pub headers: HeaderMap,
    /// Empty until the whole body has arrived.
    pub body: Bytes,
}

impl Seen {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }
}

pub struct Origin {
    pub address: SocketAddr,
    seen: Arc<Mutex<Vec<Seen>>>,
    server: JoinHandle<()>,
}

impl Origin {
    /// Answers 200 "ok".
    pub async fn start() -> Self {
        Self::with(|_| async { "ok" }).await
    }

    /// For example `Origin::with(async |seen| (StatusCode::NOT_FOUND, seen.body))`.
    pub async fn with<Answer>(answer: impl Fn(Seen) -> Answer + Send + Sync + 'static) -> Self
    where
        Answer: Future<Output: IntoResponse> + Send,
    {
        let seen = Arc::new(Mutex::new(Vec::new()));
        let (record, answer) = (seen.clone(), Arc::new(answer));
        let handler = async move |request: Request| {
            let (head, body) = request.into_parts();
            let mut seen =
                Seen { method: head.method, uri: head.uri, headers: head.headers, body: Bytes::new() };
            // Headers alone count as having reached the origin.
            let index = {
                let mut record = record.lock().unwrap();
                record.push(seen.clone());
                record.len() - 1
            };
            let Ok(body) = to_bytes(body, usize::MAX).await else {
                return StatusCode::BAD_REQUEST.into_response();
            };
            record.lock().unwrap()[index].body = body.clone();
            seen.body = body;
            answer(seen).await.into_response()
        };
        let (address, server) = serve(Router::new().fallback(handler));
        Self { address, seen, server }
    }

    pub fn seen(&self) -> Vec<Seen> {
        self.seen.lock().unwrap().clone()
    }

    pub fn last(&self) -> Seen {
        self.seen.lock().unwrap().last().expect("the origin saw nothing").clone()
    }

    pub fn count(&self) -> usize {
        self.seen.lock().unwrap().len()
    }
}

impl Drop for Origin {
    fn drop(&mut self) {
        self.server.abort();
    }
}

/// Serves on a free port, with a backlog that a burst of connections does not overflow.
pub fn serve(router: Router) -> (SocketAddr, JoinHandle<()>) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let address = socket.local_addr().unwrap();
    let listener = socket.listen(8192).unwrap().tap_io(|stream| drop(stream.set_nodelay(true)));
    (address, tokio::spawn(async { axum::serve(listener, router).await.unwrap() }))
}
