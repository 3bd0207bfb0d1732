{{- define "bilgepump.name" -}}
{{ ternary .Release.Name (printf "%s-bilgepump" .Release.Name) (contains "bilgepump" .Release.Name) }}
{{- end }}

{{- define "bilgepump.labels" -}}
app.kubernetes.io/name: bilgepump
app.kubernetes.io/instance: {{ .Release.Name }}
{{- end }}

{{- define "bilgepump.image" -}}
{{- $image := printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) }}
{{- with .Values.image.digest }}
{{- $image = printf "%s@%s" (ternary $.Values.image.repository $image (empty $.Values.image.tag)) . }}
{{- end }}
{{- $image }}
{{- end }}

{{- define "bilgepump.priorityClass" -}}
{{ dig "priorityClassName" "system-node-critical" .Values.AsMap }}
{{- end }}

{{- /* `helm template` asks no cluster, and so knows the API's groups but not their kinds. */}}
{{- define "bilgepump.knowsTheCluster" -}}
{{ ternary "true" "" (.Capabilities.APIVersions.Has "v1/Pod") }}
{{- end }}
