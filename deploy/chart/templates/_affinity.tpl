{{/*
The affinity of one DaemonSet: a node must match the operator's terms, the pool's and the pin's.
Terms are ORed, so the result has one for each way of taking a term from all three. Each keeps off
virtual nodes, where the pod would stay Pending and so block every upgrade.
*/}}
{{- define "bilgepump.affinity" -}}
{{- $required := "requiredDuringSchedulingIgnoredDuringExecution" }}
{{- $affinity := deepCopy (.Values.affinity | default dict) }}
{{- $ofNodes := $affinity.nodeAffinity | default dict }}
{{- $ofPin := list dict }}
{{- if .pins }}
  {{- $ofPin = list }}
  {{- range .Values.pin.nodeLabels }}
    {{- $ofPin = append $ofPin (dict "matchExpressions" (list (dict "key" . "operator" "Exists"))) }}
  {{- end }}
{{- else if .Values.pin.enabled }}
  {{- $absent := list }}
  {{- range .Values.pin.nodeLabels }}
    {{- $absent = append $absent (dict "key" . "operator" "DoesNotExist") }}
  {{- end }}
  {{- $ofPin = list (dict "matchExpressions" $absent) }}
{{- end }}
{{- $real := list
  (dict "key" "eks.amazonaws.com/compute-type" "operator" "NotIn" "values" (list "fargate"))
  (dict "key" "type" "operator" "NotIn" "values" (list "virtual-kubelet"))
  (dict "key" "node-role.kubernetes.io/virtual-node" "operator" "DoesNotExist") }}
{{- $terms := list }}
{{- range $given := dig $required "nodeSelectorTerms" (list dict) $ofNodes }}
  {{- range $pool := $.pool.terms }}
    {{- range $pin := $ofPin }}
      {{- $all := concat ($given.matchExpressions | default list) $pool.matchExpressions ($pin.matchExpressions | default list) $real }}
      {{- $terms = append $terms (set (deepCopy $given) "matchExpressions" $all) }}
    {{- end }}
  {{- end }}
{{- end }}
{{- set $affinity "nodeAffinity" (set $ofNodes $required (dict "nodeSelectorTerms" $terms)) | toYaml }}
{{- end }}
