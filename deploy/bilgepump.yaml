---
# Source: bilgepump/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: bilgepump
  namespace: kube-system
  labels:
    app.kubernetes.io/name: bilgepump
    app.kubernetes.io/instance: bilgepump
---
# Source: bilgepump/templates/configmap.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: bilgepump
  namespace: kube-system
  labels:
    app.kubernetes.io/name: bilgepump
    app.kubernetes.io/instance: bilgepump
data:
  config.toml: |
    version = 1

---
# Source: bilgepump/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: bilgepump
  labels:
    app.kubernetes.io/name: bilgepump
    app.kubernetes.io/instance: bilgepump
rules:
  # Proof that a pod has finished. RBAC cannot narrow this to one node.
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  # The node's pod slots and address.
  - {apiGroups: [""], resources: [nodes], verbs: [get]}
  # Kubelet's eviction thresholds, which decide when collected pods' logs go.
  - {apiGroups: [""], resources: [nodes/configz], verbs: [get]}
  # The Node's events, and those that tell a namespace that its pods went early.
  - {apiGroups: [""], resources: [events], verbs: [create]}
---
# Source: bilgepump/templates/viewer.yaml
# For people who run `kubectl bilgepump nodes`. The chart binds neither role to anyone.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: bilgepump-viewer
  labels:
    app.kubernetes.io/name: bilgepump
    app.kubernetes.io/instance: bilgepump
rules:
  - {apiGroups: [""], resources: [nodes, pods], verbs: [get, list]}
---
# Source: bilgepump/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: bilgepump
  labels:
    app.kubernetes.io/name: bilgepump
    app.kubernetes.io/instance: bilgepump
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: bilgepump}
subjects:
  - {kind: ServiceAccount, name: bilgepump, namespace: kube-system}

---
# Source: bilgepump/templates/viewer.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: bilgepump-viewer
  namespace: kube-system
  labels:
    app.kubernetes.io/name: bilgepump
    app.kubernetes.io/instance: bilgepump
rules:
  # RBAC cannot narrow this to the agents: it reaches every pod of the namespace.
  - {apiGroups: [""], resources: [pods/proxy], verbs: [get]}

---
# Source: bilgepump/templates/daemonset.yaml
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: bilgepump
  namespace: kube-system
  labels:
    app.kubernetes.io/name: bilgepump
    app.kubernetes.io/instance: bilgepump
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: bilgepump
      app.kubernetes.io/instance: bilgepump
      app.kubernetes.io/component: agent
  updateStrategy:
    rollingUpdate: {maxUnavailable: 10%, maxSurge: 0}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: bilgepump
        app.kubernetes.io/instance: bilgepump
        app.kubernetes.io/component: agent
    spec:
      serviceAccountName: bilgepump
      # It has to outlive the outage that it guards against, in which the CNI may be what is broken.
      priorityClassName: "system-node-critical"
      tolerations:
        - operator: Exists
      hostNetwork: true
      dnsPolicy: Default
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      containers:
        - name: bilgepump
          image: "localhost/bilgepump:0.2.0"
          imagePullPolicy: IfNotPresent
          command: [/usr/bin/bilgepump]
          args:
            - run
            - --log-format=json
            - --set=metrics.listen=0.0.0.0:20260
          # Settings here are variables and not flags, so that they also hold under `kubectl exec`.
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - {name: CONTAINER_RUNTIME_ENDPOINT, value: /host/runtime/containerd.sock}
            - {name: BILGEPUMP_CLUSTER_CONFIG, value: /etc/bilgepump-cluster/config.toml}
          # The host port also keeps a second agent off the node.
          ports:
            - {name: metrics, containerPort: 20260, hostPort: 20260}
          # /healthz asks nothing of the runtime or the API server. A sunk node could not restart the agent.
          livenessProbe:
            httpGet: {path: /healthz, port: metrics, host: "127.0.0.1"}
            periodSeconds: 30
            timeoutSeconds: 15
            failureThreshold: 10
          readinessProbe:
            httpGet: {path: /readyz, port: metrics, host: "127.0.0.1"}
            timeoutSeconds: 5
          resources:
            limits:
              memory: 256Mi
            requests:
              cpu: 5m
              memory: 64Mi
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            # The CRI socket is root's.
            runAsUser: 0
            privileged: false
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile: {type: RuntimeDefault}
            capabilities:
              drop: [ALL]
          # A folder that holds other pods' mounts needs HostToContainer, or this pod would keep them alive.
          volumeMounts:
            - {name: runtime, mountPath: /host/runtime, readOnly: true, mountPropagation: HostToContainer}
            - {name: state, mountPath: /var/lib/bilgepump}
            # Writable, to delete collected pods' logs when their disk is short.
            - {name: pod-logs, mountPath: "/var/log/pods"}
            - {name: cluster-config, mountPath: /etc/bilgepump-cluster, readOnly: true}
            - {name: node-config, mountPath: /etc/bilgepump, readOnly: true}
      volumes:
        - {name: runtime, hostPath: {path: "/run/containerd", type: Directory}}
        - {name: state, hostPath: {path: /var/lib/bilgepump, type: DirectoryOrCreate}}
        - {name: pod-logs, hostPath: {path: "/var/log/pods", type: Directory}}
        - {name: cluster-config, configMap: {name: bilgepump}}
        - {name: node-config, hostPath: {path: "/etc/bilgepump", type: DirectoryOrCreate}}
