{{- define "bilgepump.name" -}}
{{ ternary .Release.Name (printf "%s-bilgepump" .Release.Name) (contains "bilgepump" .Release.Name) }}
{{- end }}

{{- define "bilgepump.labels" -}}
app.kubernetes.io/name: bilgepump
app.kubernetes.io/instance: {{ .Release.Name }}
{{- end }}
