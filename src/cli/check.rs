//! `nilgate check`.

use std::path::PathBuf;

use super::policy_file::PolicyFile;

#[derive(clap::Args)]
pub struct Arguments {
    /// The policy, a JSON file
    file: PathBuf,
}

pub fn main(arguments: Arguments) -> anyhow::Result<()> {
    let file = PolicyFile::load(&arguments.file)?;
    file.print_warnings();
    file.print_unset_variables();
    let routes = file.policy.routes.len();
    let plural = if routes == 1 { "" } else { "s" };
    super::print(&format!("{}: valid, {routes} route{plural}\n", arguments.file.display()))
}
