host:
  runtimeSocket: /run/k3s/containerd/containerd.sock
pin:
  nodeLabels: [node-role.kubernetes.io/etcd]
  kubeletDirs: [/var/lib/kubelet, /var/lib/rancher/rke2/agent/etc]
# Needed where SELinux enforces.
seLinuxType: spc_t
