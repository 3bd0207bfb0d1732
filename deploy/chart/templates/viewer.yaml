{{- $name := printf "%s-viewer" (include "bilgepump.name" .) -}}
# For people who run `kubectl bilgepump nodes` or `top`. The chart binds neither role to anyone.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels: {{- include "bilgepump.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [nodes, pods], verbs: [get, list]}
  # With the events below, these say why an agent is not running.
  - {apiGroups: [apps], resources: [daemonsets], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "bilgepump.labels" . | nindent 4 }}
rules:
  # RBAC cannot narrow this to the agents: it reaches every pod of the namespace.
  - {apiGroups: [""], resources: [pods/proxy], verbs: [get]}
  - {apiGroups: [""], resources: [events], verbs: [list]}
