//! `nilgate import-nginx` and `nilgate import-ingress`.

use nilgate_tools::nginx::{ImportOptions, IngressOptions, import, import_ingress};

use super::terminal::{Terminal, print};

pub fn nginx(options: &ImportOptions) -> anyhow::Result<()> {
    print(&import(options, &Terminal)?)
}

pub fn ingress(options: &IngressOptions) -> anyhow::Result<()> {
    print(&import_ingress(options, &Terminal)?)
}
