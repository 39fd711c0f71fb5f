//! `nilgate envoy`.

use nilgate_tools::envoy_config::{ConfigOptions, generate};

use super::terminal::{Terminal, print};

pub fn main(options: ConfigOptions) -> anyhow::Result<()> {
    print(&generate(options, &Terminal)?)
}
