{{- /* `helm test`. Its pod needs no privilege, so that it runs even where the agents' pods are refused. */}}
{{- $name := printf "%s-test" (include "bilgepump.name" .) }}
{{- $rights := `{helm.sh/hook: test, helm.sh/hook-weight: "-1", helm.sh/hook-delete-policy: "before-hook-creation,hook-succeeded"}` -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  annotations: {{ $rights }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  annotations: {{ $rights }}
rules:
  - {apiGroups: [""], resources: [nodes, pods, events], verbs: [list]}
  - {apiGroups: [apps], resources: [daemonsets], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  annotations: {{ $rights }}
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
