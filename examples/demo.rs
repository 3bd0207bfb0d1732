//! `make demo`: sinks a real containerd, in namespaces of its own, and rescues it.

#[path = "../tests/support/mod.rs"]
mod support;

use std::process::ExitCode;

use support::cri::Shape;
use support::node::Node;
use support::process::product;

const PODS: usize = 90;

fn main() -> std::io::Result<ExitCode> {
    println!("Starting containerd, and running {PODS} batch pods with 200 KB of annotations each...");
    let node = Node::with_runtime("1.6");
    node.cri().fill(0..PODS, Shape { containers: 2, container_padding: 0, sandbox_padding: 200_000 });
    let sunk = !kubelet_can_list(&node);

    // There is no API server here to vouch for the pods, and they are seconds old.
    node.write("/etc/bilgepump/config.toml", "[gc]\nproof = \"runtime\"\nmin_age = \"0s\"\nsettle_time = \"0s\"\n");
    let mut succeeded = true;
    for command in ["status", "sweep"] {
        println!("\n$ bilgepump {command}");
        succeeded &= node.command(product()).arg(command).status()?.success();
    }
    Ok(if kubelet_can_list(&node) && sunk && succeeded { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn kubelet_can_list(node: &Node) -> bool {
    let listed = node.cri().sandboxes();
    match &listed {
        Ok(sandboxes) => println!("\nKubelet's call works: it lists {} sandboxes.", sandboxes.len()),
        Err(status) => println!("\nKubelet's call fails: {}", status.message()),
    }
    listed.is_ok()
}
