image:
  # No image is published. Build one and push it, as docs/deploying.md shows.
  repository: localhost/bilgepump
  # The default is the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# The cluster's settings, with the keys of docs/configuration.md. An edit needs no restart.
config: {}
#  gc:
#    dry_run: true
#    retention: 6h
#    rules:
#      - {namespace: audit, keep: true}
#  pin:
#    cpus: reserved

host:
  # The CRI socket. Its folder is mounted, since a runtime that restarts makes a new socket.
  runtimeSocket: /run/containerd/containerd.sock
  # Holds the node's own config.toml. Make it empty where /etc is read-only.
  configDir: /etc/bilgepump

# Nodes with any of nodeLabels get a pod that can pin etcd, in place of the ordinary one. Only that
# pod has the host's PID namespace, SYS_NICE and kubelet's files. config.pin.cpus, or the node's own
# file, says which CPUs.
pin:
  enabled: false
  nodeLabels: [node-role.kubernetes.io/control-plane]
  # For an etcd under Docker: /var/run/docker.sock
  dockerSocket: ""
  # Where kubelet keeps its CPU checkpoint, its config file and its drop-ins.
  kubeletDirs: [/var/lib/kubelet, /etc/kubernetes]

# On the host's network. For Prometheus to reach it over IPv6, use "[::]".
metrics:
  address: 0.0.0.0
  port: 20260

logFormat: json

monitoring:
  # These two need the Prometheus Operator.
  podMonitor: false
  rules: false
  # A ConfigMap for Grafana's sidecar.
  dashboard: false
  # What your Prometheus selects by, such as release: kube-prometheus-stack
  labels: {}

# Adds a SecurityContextConstraints object, and the SELinux type that may use the CRI socket.
openshift: false

# The limit covers the largest inventory that the default settings accept; see docs/performance.md.
# There is no CPU limit, which would slow a rescue.
resources:
  requests: {cpu: 5m, memory: 64Mi}
  limits: {memory: 640Mi}

nodeSelector:
  kubernetes.io/os: linux
podAnnotations: {}
# Such as KUBERNETES_SERVICE_HOST and KUBERNETES_SERVICE_PORT, to do without the Service network.
env: []
