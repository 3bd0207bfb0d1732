{{- if and (dig "pin" "cpus" "" .Values.config | toString) (not .Values.pin.enabled) }}
{{- fail "config.pin.cpus is set, but no pod could see etcd: set pin.enabled too" }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "bilgepump.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "bilgepump.labels" . | nindent 4 }}
data:
  config.toml: |
    version = 1
    {{- with .Values.config }}
    {{- toToml . | trim | nindent 4 }}
    {{- end }}
