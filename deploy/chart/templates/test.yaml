{{- /* `helm test`. Its pod needs no privilege, so that it runs even where the agents' pods are refused. */}}
{{- /* `helm template` leaves it out, since whatever applies that output would run the pod once and keep it. */}}
{{- if include "bilgepump.knowsTheCluster" . }}
{{- /* Its rights are no hooks, since Helm would print the pod's log once for each. */}}
{{- $name := printf "%s-helm-test" (include "bilgepump.name" .) }}
{{- $all := dict "root" . }}
{{- include "bilgepump.pools" $all -}}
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
  - {apiGroups: [""], resources: [nodes, pods, events], verbs: [list]}
  - {apiGroups: [apps], resources: [daemonsets], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels: {{- include "bilgepump.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace }}}
---
apiVersion: v1
kind: Pod
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  annotations: {helm.sh/hook: test}
spec:
  serviceAccountName: {{ $name }}
  restartPolicy: Never
  nodeSelector: {kubernetes.io/os: linux}
  tolerations:
    - {key: node-role.kubernetes.io/control-plane, operator: Exists}
    - {key: CriticalAddonsOnly, operator: Exists}
  {{- with .Values.image.pullSecrets }}
  imagePullSecrets: {{- toYaml . | nindent 4 }}
  {{- end }}
  containers:
    - name: test
      image: {{ include "bilgepump.image" . | quote }}
      imagePullPolicy: {{ .Values.image.pullPolicy }}
      command: [/usr/bin/bilgepump, rollout, {{ quote .Release.Namespace }}, {{ quote .Release.Name }}]
      args:
        {{- range $all.pools }}
        - /{{ .configMap }}/config.toml
        {{- end }}
      volumeMounts:
        {{- range $index, $pool := $all.pools }}
        - {name: settings-{{ $index }}, mountPath: /{{ $pool.configMap }}, readOnly: true}
        {{- end }}
      env: {{- toYaml (.Values.env | default list) | nindent 8 }}
      resources: {{- toYaml .Values.resources | nindent 8 }}
      securityContext:
        runAsNonRoot: true
        {{- if not (include "bilgepump.onOpenShift" .) }}
        runAsUser: 65534
        {{- end }}
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        seccompProfile: {type: RuntimeDefault}
        capabilities: {drop: [ALL]}
  volumes:
    {{- range $index, $pool := $all.pools }}
    - {name: settings-{{ $index }}, configMap: {name: {{ $pool.configMap }}}}
    {{- end }}
{{- end }}
