//! What a long-running command needs of the system: child programs, a log that cannot block, and descriptors.

mod children;
mod relay;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

pub use self::children::{Children, free_address, supervise};
pub use self::relay::RelayedStderr;

/// Raises the limit on open files, for this process and its children.
/// The usual soft limit, 1,024, is within a small flood's reach.
pub fn raise_descriptor_limit() {
    /// macOS has no hard limit, but may refuse a soft one above this.
    const OPEN_MAX: u64 = 10_240;
    let limit = getrlimit(Resource::Nofile);
    let wanted = limit.maximum.unwrap_or(OPEN_MAX);
    if limit.current.is_some_and(|current| current < wanted) {
        let _ = setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), ..limit });
    }
}
