openshift: true
host:
  runtimeSocket: /run/crio/crio.sock
pin:
  nodeLabels: [node-role.kubernetes.io/control-plane, node-role.kubernetes.io/master]
  kubeletDirs: [/var/lib/kubelet, /etc/kubernetes, /etc/openshift]
