//! What `make test-long` runs: the guests, the floods, the disk twins and the longer outages.

mod disk_twins;
mod faults;
mod flood;
mod force_deleted;
mod give_up;
mod guests;
mod leftovers;
mod monitoring;
mod outages;
mod restore;
