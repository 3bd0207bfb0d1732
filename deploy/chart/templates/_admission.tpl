{{- /* Under --reuse-values, a value that is newer than the installed release has no default. */}}
{{- define "bilgepump.admissionAction" -}}
{{ dig "admission" "action" "Warn" .Values.AsMap }}
{{- end }}

{{- /* With no cluster to ask, it goes by the version. */}}
{{- define "bilgepump.hasAdmissionPolicies" -}}
{{- if include "bilgepump.knowsTheCluster" . | empty | not | ternary (.Capabilities.APIVersions.Has "admissionregistration.k8s.io/v1/ValidatingAdmissionPolicy") (semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version) -}}
true
{{- end }}
{{- end }}
