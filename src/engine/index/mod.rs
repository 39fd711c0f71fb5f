//! The existence index: where each ID belongs in it, and what makes "absent" certain.
//!
//! Filters only name an index and an ID. Limiters and commands find the bits, by the plan that the last load stored.

mod extent;
mod manifest;
mod newest;
mod plan;
mod shape;

pub use self::extent::{ExportOrder, Extent};
pub use self::manifest::{Absence, Edition, Export, Following, Manifest};
pub use self::newest::Newest;
pub use self::plan::{HEADER_BYTES, IndexPlan, Part, Spot, Unplaced};
pub use self::shape::Shape;
