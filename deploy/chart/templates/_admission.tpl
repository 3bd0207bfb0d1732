{{- /* Under --reuse-values, a value that is newer than the installed release has no default. */}}
{{- define "bilgepump.admissionAction" -}}
{{ dig "admission" "action" "Warn" .Values.AsMap }}
{{- end }}

{{- /* `helm template` asks no cluster, and so knows the API's groups but not their kinds. It goes by the version. */}}
{{- define "bilgepump.hasAdmissionPolicies" -}}
{{- $served := .Capabilities.APIVersions }}
{{- if $served.Has "v1/Pod" | ternary ($served.Has "admissionregistration.k8s.io/v1/ValidatingAdmissionPolicy") (semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version) -}}
true
{{- end }}
{{- end }}
