//! This node's pods as the API server shows them.

use internment::ArcIntern;

use super::api_pod::ApiPod;
use super::ids::PodUid;

/// In order of UID. A pod that is the same in a copy or in a later list is held once, so each of those costs a word
/// for each pod. The price is that a pod which comes or goes moves the words after it.
#[derive(Clone, Debug, Default)]
pub struct ApiPods(Vec<ArcIntern<(PodUid, ApiPod)>>);

impl ApiPods {
    pub fn get(&self, uid: &PodUid) -> Option<&ApiPod> {
        self.position(uid).ok().map(|position| &self.0[position].1)
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&PodUid, &ApiPod)> {
        self.0.iter().map(|entry| (&entry.0, &entry.1))
    }

    pub fn insert(&mut self, uid: PodUid, pod: ApiPod) {
        match self.position(&uid) {
            Ok(position) => self.0[position] = ArcIntern::new((uid, pod)),
            Err(position) => {
                // A copy has no room to spare, and would double.
                self.0.reserve_exact(1);
                self.0.insert(position, ArcIntern::new((uid, pod)));
            }
        }
    }

    pub fn remove(&mut self, uid: &PodUid) {
        if let Ok(position) = self.position(uid) {
            self.0.remove(position);
        }
    }

    fn position(&self, uid: &PodUid) -> Result<usize, usize> {
        self.0.binary_search_by(|entry| entry.0.cmp(uid))
    }
}

/// Of two pods with one UID, the later is kept.
impl FromIterator<(PodUid, ApiPod)> for ApiPods {
    fn from_iter<I: IntoIterator<Item = (PodUid, ApiPod)>>(pods: I) -> Self {
        let mut entries: Vec<_> = pods.into_iter().map(ArcIntern::new).collect();
        entries.reverse();
        entries.sort_by(|a, b| a.0.cmp(&b.0));
        entries.dedup_by(|a, b| a.0 == b.0);
        Self(entries)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::collection::vec;

    use super::*;

    proptest::proptest! {
        #[test]
        fn after_a_list_and_any_events_it_holds_what_a_map_would(
            list in vec((0..9u8, 0..3u64), 0..12), events in vec((0..9u8, proptest::option::of(0..3u64)), 0..12),
        ) {
            let uid = |n: u8| PodUid::from(n.to_string());
            let pod = |memory_request| ApiPod { memory_request, ..ApiPod::default() };
            let list = list.into_iter().map(|(n, request)| (uid(n), pod(request)));
            let (mut pods, mut map) = (ApiPods::from_iter(list.clone()), BTreeMap::from_iter(list));
            for (n, request) in events {
                match request.map(pod) {
                    Some(pod) => drop((map.insert(uid(n), pod.clone()), pods.insert(uid(n), pod))),
                    None => drop((map.remove(&uid(n)), pods.remove(&uid(n)))),
                }
            }
            assert!(pods.iter().eq(&map));
            assert!((0..9).map(uid).all(|uid| pods.get(&uid) == map.get(&uid)));
        }
    }
}
