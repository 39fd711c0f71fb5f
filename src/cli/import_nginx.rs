//! `nilgate import-nginx`.

use nilgate_tools::nginx::{ImportOptions, import};

use super::terminal::{Terminal, print};

pub fn main(options: ImportOptions) -> anyhow::Result<()> {
    print(&import(&options, &Terminal)?)
}
