//! What dead pods leave behind besides records. These checks name it, and remove nothing.

mod addresses;
pub mod all;
mod layers;
mod names;
mod shims;
mod stops;
mod unclaimed;
