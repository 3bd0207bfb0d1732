//! Which logs the daemon would delete, for a dry run.

use std::io;

use jiff::Timestamp;
use serde::Serialize;

use super::collected::Collected;
use super::eviction::Eviction;
use super::plan::plan;
use crate::config::Config;
use crate::gc::Pass;
use crate::gc::journal::{Entry, header};
use crate::host::pod_log::{LogRoot, disk_of};
use crate::model::{PodRef, Space};
use crate::node::Access;

/// One pod's logs.
#[derive(Serialize)]
pub struct LogPreview {
    #[serde(flatten)]
    pub pod: PodRef,
    #[serde(flatten)]
    pub space: Space,
}

impl LogPreview {
    /// Those that would go at this moment, were the plan's pods collected too.
    pub async fn after(pass: &Pass, access: &Access, config: &Config) -> io::Result<Vec<Self>> {
        let eviction = Eviction::read(access, config).await;
        let disk = match disk_of(&eviction.folder) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            disk => disk?,
        };
        let lacking = eviction.lacking(disk);
        if lacking.is_zero() {
            return Ok(Vec::new());
        }
        let (root, mut collected) = (LogRoot::open(&eviction.folder)?, Collected::default());
        collected.read_journal(&root, config, &pass.inventory, &pass.evidence)?;
        for removal in pass.plan.removals.iter().filter(|removal| removal.removable.finished().is_some()) {
            let sandboxes = removal.removable.records().sandboxes.iter().map(|it| it.id.clone()).collect();
            collected.add_line(Entry { sandboxes, ..header(removal, None) });
        }
        collected.find(&root, &pass.inventory, &pass.evidence)?;
        let chosen = plan(collected.logs().collect(), lacking, disk.size, Timestamp::now());
        Ok(chosen.into_iter().map(|logs| Self { pod: logs.pod.clone(), space: logs.space }).collect())
    }
}
