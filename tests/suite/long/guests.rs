//! Pinning and `doctor` on cgroup v2, in an emulated guest.

use crate::runtime::pinning::{PORT, docker_container_is_pinned};
use crate::support::doctor::*;
use crate::support::etcd;
use crate::support::etcd::IMAGE;
use crate::support::node::{Node, in_guest};

#[test]
#[ignore = "real node"]
fn on_cgroup_v2_an_etcd_that_is_short_of_disk_or_of_memory_is_told_so() {
    in_guest(|| {
        let node = Node::bare();
        node.sh(&format!("mkfs.ext4 -q /run/disk 300M; mount --mkdir -o loop /run/disk /run/etcd-{PORT}"));
        node.start_service("etcd", &etcd::command(PORT));
        node.start_writer(PORT);
        node.set_cgroup(PORT, ["", "", "io.max"], "7:0 wiops=2");
        assert!(expect(&node, "", &["short_of_disk etcd"]).contains("nor will pinning"));
        node.set_cgroup(PORT, ["", "", "io.max"], "7:0 wiops=max");
        node.set_cgroup(PORT, ["", "", "memory.high"], "4M");
        expect(&node, "", &["short_of_memory etcd"]);
        node.set_cgroup(PORT, ["", "", "memory.high"], "max");
        node.stop("writer");
        expect(&node, "", &["control_plane_ok etcd"]);
    });
}

#[test]
#[ignore = "real node"]
fn on_cgroup_v2_every_form_is_pinned_and_a_set_that_the_parent_replaces_is_refused() {
    in_guest(|| {
        let node = Node::with_runtime("1.7");
        assert_eq!((node.sh("stat -f -c %T /sys/fs/cgroup").trim(), &*node.all_cpus()), ("cgroup2fs", "0-3"));
        node.import(IMAGE, "etcd");
        let sandbox = node.cri().run_pod("file", ["kube-system", "etcd-n1", "etcd"], IMAGE, &etcd::command(PORT));
        node.await_cpus(PORT, "0-3");
        node.grant("2");
        node.bilgepump("pin --cpus shared").ok();
        assert_eq!(node.cpus_of(PORT), "0-1,3");
        node.bilgepump("pin --cpus 1").ok();

        node.sh("echo 0-1 >/sys/fs/cgroup/kubepods/cpuset.cpus");
        node.bilgepump("pin --cpus 3").exits(1).says("it was given CPU 3, but the kernel shows 0-1");
        assert_eq!(node.cpus_of(PORT), "1");
        node.bilgepump("pin --cpus 0,3")
            .ok()
            .says("is pinned to CPU 0, from 1, which is all of 0,3 that its cgroup allows");
        node.cri().stop_sandbox(&sandbox);

        node.start_service("etcd", &etcd::command(4379));
        node.await_cpus(4379, "0-3");
        node.bilgepump("pin --cpus 1-3").ok();
        assert_eq!(node.cpus_of(4379), "1,3");
        node.bilgepump("pin --undo").ok();
        assert_eq!(node.cpus_of(4379), "0-1,3");
        drop(node);
        docker_container_is_pinned(&Node::bare());
    });
}
