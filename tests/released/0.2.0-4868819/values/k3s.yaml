# Pinning stays off: k3s runs etcd inside its own process.
host:
  runtimeSocket: /run/k3s/containerd/containerd.sock
# Needed where SELinux enforces.
seLinuxType: spc_t
