//! A real nginx, in a folder of its own.

use std::process::Command;

use tempfile::TempDir;

use super::process::tool;

/// Debian keeps it in a folder that only root has on PATH.
pub fn nginx(folder: &TempDir) -> Command {
    let mut command = Command::new(tool("nginx", "NILGATE_NGINX"));
    command.env("PATH", format!("{}:/usr/sbin", std::env::var("PATH").unwrap_or_default()));
    command.args(["-e", "stderr", "-p"]).arg(folder.path()).arg("-c").arg(folder.path().join("nginx.conf"));
    command
}

/// A whole configuration that touches nothing outside its folder.
pub fn around(http: &str) -> String {
    let paths =
        ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|it| format!("{it}_temp_path temp;"));
    format!(
        "daemon off; master_process off; pid nginx.pid; error_log stderr crit; events {{}}
         http {{
           access_log off; {}
           set_real_ip_from 127.0.0.0/8; real_ip_header X-Forwarded-For;
           {http}
         }}",
        paths.concat()
    )
}
