//! Finds a port that is taken. Envoy would share it with another Envoy, and say nothing.

use std::net::SocketAddr;

use anyhow::{Context, ensure};
use socket2::{Domain, Socket, Type};

/// `inherited` are those of the run that this one replaces.
pub fn ensure_free(addresses: &[(&str, SocketAddr)], inherited: &[SocketAddr]) -> anyhow::Result<()> {
    let mut held = Vec::new();
    for (flag, address) in addresses.iter().filter(|(_, address)| !inherited.contains(address)) {
        ensure!(address.port() != 0, "{flag} needs a port other than 0");
        let advice =
            if *flag == "--listen" { ", or take over from a `nilgate run` with --replace" } else { "" };
        held.push(
            hold(*address).with_context(|| {
                format!("cannot listen on {address} (choose another with {flag}{advice})")
            })?,
        );
    }
    Ok(())
}

/// Listens as Envoy does: an IPv6 address leaves its port free for IPv4.
fn hold(address: SocketAddr) -> std::io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    if address.is_ipv6() {
        socket.set_only_v6(true)?;
    }
    socket.bind(&address.into())?;
    socket.listen(1)?;
    Ok(socket)
}
