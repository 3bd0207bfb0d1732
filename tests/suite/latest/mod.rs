//! What `make test-latest` runs: the claims that need Kubernetes 1.36 and containerd 2.4.

mod restart_rules;
mod streaming;
