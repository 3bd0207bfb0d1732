{{- if include "bilgepump.onOpenShift" . }}
{{- $name := include "bilgepump.name" . }}
apiVersion: security.openshift.io/v1
kind: SecurityContextConstraints
metadata:
  name: {{ $name }}
  labels: {{- include "bilgepump.labels" . | nindent 4 }}
users: ["system:serviceaccount:{{ .Release.Namespace }}:{{ $name }}"]
allowHostDirVolumePlugin: true
allowHostNetwork: true
allowHostPorts: true
allowHostPID: {{ .Values.pin.enabled }}
allowHostIPC: false
allowPrivilegedContainer: false
allowPrivilegeEscalation: false
allowedCapabilities: [{{ if .Values.pin.enabled }}SYS_NICE{{ end }}]
defaultAddCapabilities: []
requiredDropCapabilities: [ALL]
priority: null
readOnlyRootFilesystem: true
runAsUser: {type: RunAsAny}
seLinuxContext: {type: RunAsAny}
fsGroup: {type: RunAsAny}
supplementalGroups: {type: RunAsAny}
seccompProfiles: [runtime/default]
volumes: [configMap, hostPath, projected, secret]
{{- end }}
