//! Tells systemd which process is the service, and that it serves.

use tokio::net::UnixDatagram;

/// A replacement must say this before its predecessor exits, or systemd takes that for the service's end.
pub async fn notify_ready() {
    let Ok(name) = std::env::var("NOTIFY_SOCKET") else { return };
    let path = name.strip_prefix('@').map_or(name.clone(), |name| format!("\0{name}"));
    let message = format!("MAINPID={}\nREADY=1\n", std::process::id());
    let sent = async { UnixDatagram::unbound()?.send_to(message.as_bytes(), path).await };
    if let Err(error) = sent.await {
        say!("error: cannot tell systemd that it serves: {error}");
    }
}
