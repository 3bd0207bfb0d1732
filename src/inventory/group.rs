//! Groups records into pods.

use std::collections::HashSet;
use std::iter::from_fn;
use std::sync::Arc;

use internment::ArcIntern;

use crate::model::{Container, Pod, PodRef, PodUid, Pods, Sandbox};

/// `sandboxes` are in order of id. A pod that has not changed is shared with `known`, so that a pass does not hold two.
pub fn group(
    containers: Vec<Arc<Container>>,
    mut sandboxes: Vec<Arc<Sandbox>>,
    known: &Pods,
    is_covered: impl Fn(&Pod) -> bool,
) -> Pods {
    let mut disputed = HashSet::new();
    let mut containers: Vec<_> = containers.into_iter().map(|c| (pod_of(&c, &sandboxes, &mut disputed), c)).collect();
    containers.sort_unstable_by(|(a_pod, a), (b_pod, b)| {
        a_pod.uid.cmp(&b_pod.uid).then_with(|| (a.created_at, a.attempt, &a.id).cmp(&(b.created_at, b.attempt, &b.id)))
    });
    sandboxes.sort_unstable_by(|a, b| {
        (&a.pod.uid, a.attempt, a.created_at, &a.id).cmp(&(&b.pod.uid, b.attempt, b.created_at, &b.id))
    });

    let mut pods = Vec::new();
    let (mut containers, mut sandboxes) = (containers.into_iter().peekable(), sandboxes.into_iter().peekable());
    loop {
        let next = [sandboxes.peek().map(|sandbox| &sandbox.pod), containers.peek().map(|(pod, _)| pod)];
        let Some(name) = next.into_iter().flatten().min_by_key(|pod| &pod.uid).cloned() else { break };
        let its_containers = from_fn(|| containers.next_if(|(pod, _)| pod.uid == name.uid));
        let mut pod = Pod {
            containers: its_containers.map(|(_, container)| container).collect(),
            sandboxes: from_fn(|| sandboxes.next_if(|sandbox| sandbox.pod.uid == name.uid)).collect(),
            name,
            complete: false,
        };
        pod.complete = !disputed.contains(&pod.name.uid) && is_covered(&pod);
        pod.containers.shrink_to_fit();
        pod.sandboxes.shrink_to_fit();
        let unchanged = known.get(&pod.name.uid).filter(|known| is_same(known, &pod)).cloned();
        pods.push((pod.name.uid.clone(), unchanged.unwrap_or_else(|| Arc::new(pod))));
    }
    Pods::from_iter(pods)
}

/// A list gives back the known record itself for one that has not changed.
fn is_same(Pod { name, containers, sandboxes, complete }: &Pod, pod: &Pod) -> bool {
    (name, *complete) == (&pod.name, pod.complete)
        && containers.iter().map(Arc::as_ptr).eq(pod.containers.iter().map(Arc::as_ptr))
        && sandboxes.iter().map(Arc::as_ptr).eq(pod.sandboxes.iter().map(Arc::as_ptr))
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
