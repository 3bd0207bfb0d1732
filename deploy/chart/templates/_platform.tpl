{{- /* Each gives "true" or nothing. Under --reuse-values, a value that is newer than the release has no default. */}}
{{- define "bilgepump.onOpenShift" -}}
{{- $given := dig "openshift" "auto" .Values.AsMap | toString }}
{{- if or (eq $given "true") (and (eq $given "auto") (.Capabilities.APIVersions.Has "security.openshift.io/v1")) -}}
true
{{- end }}
{{- end }}

{{- define "bilgepump.onGke" -}}
{{- $given := dig "gke" "auto" .Values.AsMap | toString }}
{{- $served := .Capabilities.APIVersions }}
{{- if or (eq $given "true") (and (eq $given "auto") (or ($served.Has "networking.gke.io/v1") ($served.Has "cloud.google.com/v1"))) -}}
true
{{- end }}
{{- end }}
