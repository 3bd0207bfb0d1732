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
  # The Node's events, those that tell tenants what they have lost, and the answers to a rescue.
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
            # An order to sweep counts only on this very pod.
            - name: BILGEPUMP_POD_UID
              valueFrom: {fieldRef: {fieldPath: metadata.uid}}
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

---
# Source: bilgepump/templates/admission.yaml
# No agent can remove a live pod safely, so only admission keeps live pods from sinking a node.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: bilgepump-pod-size
  labels:
    app.kubernetes.io/name: bilgepump
    app.kubernetes.io/instance: bilgepump
spec:
  failurePolicy: Ignore
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
  matchConditions:
    # Its static pod runs whether or not the mirror is let in.
    - name: not-a-mirror-pod
      expression: '!("kubernetes.io/config.mirror" in object.metadata.?annotations.orValue({}))'
  variables:
    - name: annotations
      expression: object.metadata.?annotations.orValue({})
    - name: labels
      expression: object.metadata.?labels.orValue({})
    # A sandbox carries all of its pod's labels and annotations, and the list adds up to 11 bytes to each.
    - name: sandboxBytes
      expression: >-
        660 + variables.annotations.map(key, size(key) + size(bytes(variables.annotations[key])) + 11).sum()
        + variables.labels.map(key, size(key) + size(variables.labels[key]) + 11).sum()
    # Kubelet keeps a container's last attempt beside the one that runs.
    - name: containerBytes
      expression: >-
        (size(object.spec.containers) + size(object.spec.?initContainers.orValue([])))
        * (object.spec.restartPolicy == "Never" ? 750 : 1500)
    - name: largestBytes
      expression: (variables.annotations.map(key, size(bytes(variables.annotations[key]))) + [0]).max()
    - name: largest
      expression: variables.annotations.filter(key, size(bytes(variables.annotations[key])) == variables.largestBytes)
  validations:
    - expression: variables.sandboxBytes <= 137268
      message: This pod's labels and annotations are too large, since a node's 110 pods may take 134 KiB each, or kubelet could not list them.
      messageExpression: >-
        "This pod's labels and annotations take " + string(variables.sandboxBytes / 1024) + " KiB, but a node's 110 pods may take 134 KiB each, or kubelet could not list them. "
        + "The largest annotation is " + variables.largest[0] + ", with " + string(variables.largestBytes / 1024) + " KiB. "
        + (variables.largest[0] == "kubectl.kubernetes.io/last-applied-configuration"
        ? "Use kubectl create or kubectl apply --server-side for the pod, or for the run that copies it to its pods."
        : "Move that text into a ConfigMap or a file.")
    - expression: variables.containerBytes <= 137268
      message: This pod has too many containers, since a node's 110 pods may take 134 KiB each, or kubelet could not list them. Split it into several pods.
---
# Source: bilgepump/templates/admission.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: bilgepump-pod-size
  labels:
    app.kubernetes.io/name: bilgepump
    app.kubernetes.io/instance: bilgepump
spec:
  policyName: bilgepump-pod-size
  validationActions: [Warn]
