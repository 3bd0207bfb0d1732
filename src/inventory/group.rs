//! Groups records into pods.

use std::collections::HashSet;
use std::iter::from_fn;
use std::sync::Arc;

use internment::ArcIntern;

use crate::model::{Container, Pod, PodRef, PodUid, Pods, Sandbox};

/// `sandboxes` are in order of id.
pub fn group(
    containers: Vec<Arc<Container>>,
    mut sandboxes: Vec<Arc<Sandbox>>,
    is_covered: impl Fn(Pod<'_>) -> bool,
) -> Pods {
    let mut disputed = HashSet::new();
    let mut containers: Vec<_> = containers.into_iter().map(|c| (pod_of(&c, &sandboxes, &mut disputed), c)).collect();
    containers.sort_unstable_by(|(a_pod, a), (b_pod, b)| {
        a_pod.uid.cmp(&b_pod.uid).then_with(|| (a.created_at, a.attempt, &a.id).cmp(&(b.created_at, b.attempt, &b.id)))
    });
    sandboxes.sort_unstable_by(|a, b| {
        (&a.pod.uid, a.attempt, a.created_at, &a.id).cmp(&(&b.pod.uid, b.attempt, b.created_at, &b.id))
    });

    // A table that is one row short would double, and a busy node always has a pod that lacks its sandbox.
    let has_sandbox = |pod: &PodRef| sandboxes.binary_search_by(|sandbox| sandbox.pod.uid.cmp(&pod.uid)).is_ok();
    let without_sandbox = containers.chunk_by(|a, b| a.0.uid == b.0.uid).filter(|pod| !has_sandbox(&pod[0].0)).count();
    let mut pods = Pods::with_capacity(sandboxes.len() + without_sandbox, containers.len(), sandboxes.len());
    let (mut containers, mut sandboxes) = (containers.into_iter().peekable(), sandboxes.into_iter().peekable());
    loop {
        let next = [sandboxes.peek().map(|sandbox| &sandbox.pod), containers.peek().map(|(pod, _)| pod)];
        let Some(name) = next.into_iter().flatten().min_by_key(|pod| &pod.uid).cloned() else { return pods };
        pods.push(
            name.clone(),
            from_fn(|| containers.next_if(|(pod, _)| pod.uid == name.uid)).map(|(_, container)| container),
            from_fn(|| sandboxes.next_if(|sandbox| sandbox.pod.uid == name.uid)),
            |pod| !disputed.contains(&name.uid) && is_covered(pod),
        );
    }
}

/// A container belongs to its sandbox's pod, since removing that sandbox would remove it. Its labels
/// decide only when the sandbox is not listed.
fn pod_of(container: &Container, sandboxes: &[Arc<Sandbox>], disputed: &mut HashSet<PodUid>) -> ArcIntern<PodRef> {
    let Ok(position) = sandboxes.binary_search_by(|sandbox| sandbox.id.cmp(&container.sandbox)) else {
        let nameless = || PodRef { namespace: "".into(), name: "".into(), uid: container.sandbox.as_str().into() };
        return container.pod.clone().unwrap_or_else(|| ArcIntern::new(nameless()));
    };
    let pod = &sandboxes[position].pod;
    // Kubelet would count it to one pod and the runtime to another, so neither can be judged.
    if let Some(claimed) = container.pod.as_ref().filter(|claimed| claimed.uid != pod.uid) {
        disputed.extend([claimed.uid.clone(), pod.uid.clone()]);
    }
    pod.clone()
}
