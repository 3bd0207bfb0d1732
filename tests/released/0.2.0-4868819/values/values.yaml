image:
  # A released chart names its own image here. docs/deploying.md shows how to build and push one.
  repository: localhost/bilgepump
  # The default is the chart's appVersion.
  tag: ""
  # Such as sha256:0123... It decides which image runs, whatever the tag.
  digest: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# The cluster's settings, with the keys of docs/configuration.md. An edit needs no restart, and
# one that removes more counts after gc.settle_time. To undo a pin, set pin.cpus to "".
config: {}
#  gc:
#    dry_run: true
#    retention: 6h
#    rules:
#      - {namespace: audit, keep: true}
#  pin:
#    cpus: reserved

# Settings for groups of nodes, on top of config. Rules add up. A node belongs to the first pool
# whose nodeSelector it matches.
pools: []
#  - name: batch
#    nodeSelector: {example.com/pool: batch}
#    config:
#      gc: {retention: 1h}

host:
  # The CRI socket, whose folder is then mounted. If it is empty, /run is mounted, and each agent
  # finds its node's containerd, CRI-O, cri-dockerd, k3s, RKE2 or k0s there.
  runtimeSocket: ""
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

# Admission policies, which need Kubernetes 1.30.
admission:
  # What happens to a new pod that is so large that maxPods of its kind would sink a node: Warn,
  # Deny, or "" for no policy.
  action: Warn
  maxPods: 110
  # Holds each agent's token to its own Node, and to events from its own host.
  ownNodeOnly: true

# On the host's network. For Prometheus to reach it over IPv6, use "[::]".
metrics:
  address: 0.0.0.0
  port: 20260

logFormat: json

monitoring:
  # These two need the Prometheus Operator.
  podMonitor: false
  rules: false
  # Where your copy of docs/runbook.md can be read. Each alert's runbook_url links to its section there.
  runbookUrl: ""
  # A ConfigMap for Grafana's sidecar.
  dashboard: false
  # What your Prometheus selects by, such as release: kube-prometheus-stack
  labels: {}

# Where SELinux enforces, spc_t is the type that may use the CRI socket.
seLinuxType: ""
# With auto, these two go by the APIs that the cluster serves. `helm template` needs true or false.
# This adds a SecurityContextConstraints object, and makes spc_t the default of seLinuxType.
openshift: auto
# This adds the ResourceQuota that a system priority class needs outside kube-system.
gke: auto

# The limit covers many times the pods that it takes to sink a node; see benches/README.md.
# There is no CPU limit, which would slow a rescue.
resources:
  requests: {cpu: 5m, memory: 64Mi}
  limits: {memory: 256Mi}

nodeSelector:
  kubernetes.io/os: linux
# A node must meet this as well as the terms that the chart adds for pools, the pin and virtual nodes.
affinity: {}
# Without this one, the taints of a node in trouble would keep its agent off it.
tolerations:
  - operator: Exists
priorityClassName: system-node-critical
# Or type: OnDelete. There is no surge, since two agents cannot share a node.
updateStrategy:
  rollingUpdate: {maxUnavailable: 10%}
podLabels: {}
podAnnotations: {}
# Such as KUBERNETES_SERVICE_HOST and KUBERNETES_SERVICE_PORT, to do without the Service network.
env: []
