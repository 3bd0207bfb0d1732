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
  # Whether kubelet streams, and when it last listed the runtime.
  - {apiGroups: [""], resources: [nodes/metrics], verbs: [get]}
  # The Node's events, those that tell tenants what they have lost, and the answers to a rescue.
  - {apiGroups: [""], resources: [events], verbs: [create]}
---
# Source: bilgepump/templates/viewer.yaml
# For people who run `kubectl bilgepump nodes` or `top`. The chart binds neither role to anyone.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: bilgepump-viewer
  labels:
    app.kubernetes.io/name: bilgepump
    app.kubernetes.io/instance: bilgepump
rules:
  - {apiGroups: [""], resources: [nodes, pods], verbs: [get, list]}
  # With the events below, these say why an agent is not running.
  - {apiGroups: [apps], resources: [daemonsets], verbs: [list]}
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
  - {apiGroups: [""], resources: [events], verbs: [list]}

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
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
            - matchExpressions:
              - key: eks.amazonaws.com/compute-type
                operator: NotIn
                values:
                - fargate
              - key: type
                operator: NotIn
                values:
                - virtual-kubelet
              - key: node-role.kubernetes.io/virtual-node
                operator: DoesNotExist
      containers:
        - name: bilgepump
          image: "localhost/bilgepump:0.3.0"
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
            # An order to sweep counts only on this very pod, and only kubelet's runtime runs it.
            - name: BILGEPUMP_POD_UID
              valueFrom: {fieldRef: {fieldPath: metadata.uid}}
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
            - {name: runtime, mountPath: /host/run, readOnly: true, mountPropagation: HostToContainer}
            - {name: state, mountPath: /var/lib/bilgepump}
            # Writable, to delete collected pods' logs when their disk is short.
            - {name: pod-logs, mountPath: "/var/log/pods"}
            - {name: cluster-config, mountPath: /etc/bilgepump-cluster, readOnly: true}
            - {name: node-config, mountPath: /etc/bilgepump, readOnly: true}
      volumes:
        # A folder, since a runtime that restarts makes a new socket.
        - {name: runtime, hostPath: {path: "/run", type: Directory}}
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
  variables:
    - name: annotations
      expression: object.metadata.?annotations.orValue({})
    - name: labels
      expression: object.metadata.?labels.orValue({})
    # Its static pod runs whether or not the mirror is let in. As a match condition, this would cost a copy of the pod.
    - name: isMirror
      expression: '"kubernetes.io/config.mirror" in variables.annotations'
    # The time of a loop grows with the square of its length, and anyone who may create a pod chooses that.
    - name: areFew
      expression: size(variables.annotations) + size(variables.labels) <= 100
    # A sandbox carries all of its pod's labels and annotations, and the list adds up to 11 bytes to each. Many are
    # measured as one text, which adds 7, and one more for each quote or line break.
    - name: sandboxBytes
      expression: >-
        660 + (variables.areFew
        ? variables.annotations.map(key, size(key) + size(bytes(variables.annotations[key])) + 11).sum()
        + variables.labels.map(key, size(key) + size(variables.labels[key]) + 11).sum()
        : size(bytes("%s%s".format([dyn(variables.annotations), dyn(variables.labels)])))
        + 4 * (size(variables.annotations) + size(variables.labels)))
    - name: containers
      expression: dyn(object.spec.containers) + dyn(object.spec.?initContainers.orValue([]))
    # Kubelet copies a container's preStop hook into its record, as JSON.
    - name: hooks
      expression: >-
        variables.containers.map(it, it.?lifecycle.?preStop.hasValue(), has(it.lifecycle.preStop.exec)
        ? it.lifecycle.preStop.exec.command.join('","') : "%s".format([dyn(it.lifecycle.preStop)]))
    # It also copies these three fields, and keeps a container's last attempt beside the one that runs.
    - name: attempts
      expression: 'object.spec.restartPolicy == "Never" ? 1 : 2'
    - name: containerBytes
      expression: >-
        variables.attempts * (size(variables.containers) * 700 + (size(variables.containers) * 700 > 137268 ? 0
        : variables.containers.map(it, size(bytes("%s%s%s".format([dyn(it.?image.orValue("")),
        dyn(it.?terminationMessagePath.orValue("")), dyn(it.?ports.orValue([]))])))).sum()
        + variables.hooks.map(hook, size(bytes(hook))).sum()))
    # In JSON, each of these characters takes five bytes more.
    - name: escapeBytes
      expression: variables.attempts * 5 * variables.hooks.map(hook, size(hook.findAll("[<>&]"))).sum()
    - name: largestBytes
      expression: (variables.annotations.map(key, size(bytes(variables.annotations[key]))) + [0]).max()
    - name: largest
      expression: variables.annotations.filter(key, size(bytes(variables.annotations[key])) == variables.largestBytes)
  validations:
    - expression: variables.isMirror || variables.sandboxBytes <= 137268
      message: This pod's labels and annotations are too large, since a node's 110 pods may take 134 KiB each, or kubelet could not list them.
      # The API server works out the message for every pod, and its variables anew, so many are not measured again.
      messageExpression: >-
        !variables.areFew ? "This pod's labels and annotations are too large, since a node's 110 pods may take 134 KiB each, or kubelet could not list them. Give it fewer or smaller ones."
        : "This pod's labels and annotations take " + string(variables.sandboxBytes / 1024) + " KiB, but a node's 110 pods may take 134 KiB each, or kubelet could not list them. "
        + "The largest annotation is " + variables.largest[0] + ", with " + string(variables.largestBytes / 1024) + " KiB. "
        + (variables.largest[0] == "kubectl.kubernetes.io/last-applied-configuration"
        ? "Use kubectl create or kubectl apply --server-side for the pod, or for the run that copies it to its pods."
        : "Move that text into a ConfigMap or a file.")
    - expression: >-
        variables.isMirror
        || (variables.containerBytes <= 137268 && variables.containerBytes + variables.escapeBytes <= 137268)
      message: >-
        This pod has too many containers, or their ports or preStop hooks are too large, since a node's 110 pods may take 134 KiB each, or kubelet could not list them.
        Split it into several pods, or move a hook's script into a file.
---
# Source: bilgepump/templates/own-node.yaml
# RBAC cannot narrow the agent's writes to one node. But a pod's token names its node, so admission can.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: bilgepump-own-node
  labels:
    app.kubernetes.io/name: bilgepump
    app.kubernetes.io/instance: bilgepump
spec:
  # It judges no one but the agents.
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [events], operations: [CREATE]}
      - {apiGroups: [""], apiVersions: [v1], resources: [nodes/status], operations: [UPDATE]}
  matchConditions:
    # It names no namespace, since kustomize would move the agents and not this text.
    # Kubernetes 1.30 and 1.31 can be set to leave the node out of tokens. The agents must still work there.
    - name: an-agent-on-a-node
      expression: >-
        request.userInfo.username.startsWith("system:serviceaccount:")
        && request.userInfo.username.endsWith(":bilgepump")
        && "authentication.kubernetes.io/node-name" in request.userInfo.?extra.orValue({})
  variables:
    - name: node
      expression: request.userInfo.extra["authentication.kubernetes.io/node-name"][0]
    - name: isEvent
      expression: request.resource.resource == "events"
    - name: after
      expression: dyn(object)
    - name: before
      expression: dyn(oldObject)
    - name: otherConditions
      expression: >-
        [variables.before, variables.after].map(node,
        node.status.?conditions.orValue([]).filter(it, it.type != "ContainerListPressure"))
  validations:
    - expression: >-
        !variables.isEvent || (variables.after.?source.?host.orValue("") == variables.node
        && variables.after.?source.?component.orValue("") == "bilgepump"
        && variables.after.?reportingInstance.orValue("") == "" && variables.after.?reportingComponent.orValue("") == "")
      message: An agent's event must give bilgepump on the agent's own node as its source.
    - expression: >-
        !variables.isEvent || variables.after.involvedObject.kind in ["Namespace", "Pod"]
        || (variables.after.involvedObject.kind == "Node" && variables.after.involvedObject.name == variables.node)
      message: An agent's event must be about a Namespace, a Pod or the agent's own Node.
    - expression: variables.isEvent || request.name == variables.node
      message: An agent may patch only its own Node.
    # A patch of the status can change a Node's labels too.
    - expression: >-
        variables.isEvent || ([[variables.before, variables.after], [variables.after, variables.before]].all(pair,
        ["metadata", "status"].all(part, pair[0][part].all(key, key in ["conditions", "managedFields"]
        || (key in pair[1][part] && pair[0][part][key] == pair[1][part][key]))))
        && size(variables.otherConditions[0]) == size(variables.otherConditions[1])
        && variables.otherConditions[0].all(it, it in variables.otherConditions[1]))
      message: An agent may change only the condition ContainerListPressure.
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

---
# Source: bilgepump/templates/own-node.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: bilgepump-own-node
  labels:
    app.kubernetes.io/name: bilgepump
    app.kubernetes.io/instance: bilgepump
spec:
  policyName: bilgepump-own-node
  validationActions: [Deny]
