//! Kubelet's two lists, and their sizes.

use std::ops::{Index, IndexMut};

use serde::{Deserialize, Serialize};

use crate::CAP;

/// The two lists that kubelet asks for every second.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, strum::Display, strum::IntoStaticStr, strum::VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case", const_into_str)]
pub enum List {
    Containers,
    Sandboxes,
}

/// A value for each of the two lists.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PerList<T> {
    pub containers: T,
    pub sandboxes: T,
}

pub type Bytes = PerList<u64>;

impl<T> PerList<T> {
    pub fn from_fn(mut value: impl FnMut(List) -> T) -> Self {
        Self { containers: value(List::Containers), sandboxes: value(List::Sandboxes) }
    }
}

impl<T> Index<List> for PerList<T> {
    type Output = T;

    fn index(&self, list: List) -> &T {
        match list {
            List::Containers => &self.containers,
            List::Sandboxes => &self.sandboxes,
        }
    }
}

impl<T> IndexMut<List> for PerList<T> {
    fn index_mut(&mut self, list: List) -> &mut T {
        match list {
            List::Containers => &mut self.containers,
            List::Sandboxes => &mut self.sandboxes,
        }
    }
}

impl Bytes {
    pub fn total(self) -> u64 {
        self.containers.saturating_add(self.sandboxes)
    }

    pub fn largest(self) -> u64 {
        self.containers.max(self.sandboxes)
    }

    pub fn over_cap(self) -> bool {
        self.largest() > CAP
    }

    pub fn less(self, freed: Self) -> Self {
        Self::from_fn(|list| self[list].saturating_sub(freed[list]))
    }
}

impl std::ops::Add for Bytes {
    type Output = Self;

    fn add(self, more: Self) -> Self {
        Self::from_fn(|list| self[list].saturating_add(more[list]))
    }
}

impl std::ops::AddAssign for Bytes {
    fn add_assign(&mut self, more: Self) {
        *self = *self + more;
    }
}

impl std::iter::Sum for Bytes {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), std::ops::Add::add)
    }
}
