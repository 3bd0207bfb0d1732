{{- $name := include "bilgepump.name" . }}
{{- $all := dict "root" . }}
{{- include "bilgepump.pools" $all }}
{{- $condition := false }}
{{- range $all.pools }}
{{- $condition = or $condition (.config.node_condition).enabled }}
{{- end -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "bilgepump.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels: {{- include "bilgepump.labels" . | nindent 4 }}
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
  {{- if $condition }}
  # The condition ContainerListPressure.
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels: {{- include "bilgepump.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace }}}
