{{- $class := include "bilgepump.priorityClass" . }}
{{- if and (include "bilgepump.onGke" .) (hasPrefix "system-" $class) (ne .Release.Namespace "kube-system") }}
# GKE admits a pod of a system priority class only where a quota covers that class.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: {{ include "bilgepump.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "bilgepump.labels" . | nindent 4 }}
spec:
  hard: {pods: 1M}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [{{ quote $class }}]}
{{- end }}
