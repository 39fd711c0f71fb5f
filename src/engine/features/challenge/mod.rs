//! The action `challenge`: puts a check to a client, and lets one that has passed it by.

mod grant;
mod holder;

mod pass;
mod prompt;
mod sender;
mod way_back;

pub(crate) use self::grant::grant_pass;
pub(crate) use self::holder::PassHolder;
pub(crate) use self::pass::{PassCheck, PassOffer};
pub(crate) use self::prompt::Prompt;
pub(crate) use self::way_back::way_back;
