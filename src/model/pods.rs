//! The pods of an inventory, as one table.
//!
//! A record is allocated once, and every inventory that lists it unchanged shares it. So a second inventory of a
//! node costs a few words for each pod.

use std::sync::Arc;

use internment::ArcIntern;

use super::ids::{PodRef, PodUid};
use super::pod::Pod;
use super::record::{Container, Sandbox};
use super::size::PerList;

/// In order of UID.
#[derive(Debug, Default)]
pub struct Pods {
    rows: Vec<Row>,
    /// One for each row. Inside it, a `bool` would grow the row from 16 bytes to 24.
    complete: Vec<bool>,
    /// The first pod's, then the second's, and so on.
    containers: Vec<Arc<Container>>,
    sandboxes: Vec<Arc<Sandbox>>,
}

#[derive(Debug)]
struct Row {
    name: ArcIntern<PodRef>,
    /// Where its records end, and the next pod's begin.
    ends: PerList<u32>,
}

impl Pods {
    pub fn with_capacity(pods: usize, containers: usize, sandboxes: usize) -> Self {
        Self {
            rows: Vec::with_capacity(pods),
            complete: Vec::with_capacity(pods),
            containers: Vec::with_capacity(containers),
            sandboxes: Vec::with_capacity(sandboxes),
        }
    }

    /// Adds a pod whose UID is above all that are here.
    pub fn push(
        &mut self,
        name: ArcIntern<PodRef>,
        containers: impl IntoIterator<Item = Arc<Container>>,
        sandboxes: impl IntoIterator<Item = Arc<Sandbox>>,
        is_complete: impl FnOnce(Pod<'_>) -> bool,
    ) {
        debug_assert!(self.rows.last().is_none_or(|last| last.name.uid < name.uid));
        self.containers.extend(containers);
        self.sandboxes.extend(sandboxes);
        let ends = PerList { containers: self.containers.len() as u32, sandboxes: self.sandboxes.len() as u32 };
        let position = self.rows.len();
        self.rows.push(Row { name, ends });
        self.complete.push(false);
        self.complete[position] = is_complete(self.at(position));
    }

    pub fn at(&self, position: usize) -> Pod<'_> {
        let Row { name, ends } = &self.rows[position];
        let begins = position.checked_sub(1).map(|before| self.rows[before].ends).unwrap_or_default();
        Pod {
            name,
            containers: &self.containers[begins.containers as usize..ends.containers as usize],
            sandboxes: &self.sandboxes[begins.sandboxes as usize..ends.sandboxes as usize],
            complete: self.complete[position],
        }
    }

    pub fn get(&self, uid: &PodUid) -> Option<Pod<'_>> {
        self.rows.binary_search_by(|row| row.name.uid.cmp(uid)).ok().map(|position| self.at(position))
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = Pod<'_>> + Clone {
        (0..self.rows.len()).map(|position| self.at(position))
    }

    pub fn containers(&self) -> &[Arc<Container>] {
        &self.containers
    }

    pub fn sandboxes(&self) -> &[Arc<Sandbox>] {
        &self.sandboxes
    }
}
