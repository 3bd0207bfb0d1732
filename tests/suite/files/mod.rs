//! The source, the chart and the packages, as files. These start no node.

mod admission;
mod alerts;
mod chart;
mod layout;
mod release;
mod systemd;
