//! `nilgate kubernetes`.

use nilgate_tools::kubernetes::{KubernetesOptions, generate};

use super::terminal::{Terminal, print};

pub fn main(options: &KubernetesOptions) -> anyhow::Result<()> {
    print(&generate(options, &Terminal)?)
}
