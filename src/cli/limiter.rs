//! `nilgate limiter`.

#[derive(clap::Args)]
pub struct Arguments {}

pub fn main(_: Arguments) -> anyhow::Result<()> {
    anyhow::bail!("the limiter is not built yet")
}
