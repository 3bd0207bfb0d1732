{{- $action := include "bilgepump.admissionAction" . }}
{{- if and $action (include "bilgepump.hasAdmissionPolicies" .) }}
{{- $name := printf "%s-pod-size" (include "bilgepump.name" .) }}
{{- $maxPods := dig "admission" "maxPods" 110 .Values.AsMap | int }}
{{- /* Nine tenths of the cap, which leaves room for what kubelet and the runtime add. */}}
{{- $share := div 15099494 $maxPods }}
{{- $bound := printf "a node's %d pods may take %d KiB each, or kubelet could not list them" $maxPods (div $share 1024) -}}
# No agent can remove a live pod safely, so only admission keeps live pods from sinking a node.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels: {{- include "bilgepump.labels" . | nindent 4 }}
spec:
  failurePolicy: Ignore
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
  matchConditions:
    # Its static pod runs whether or not the mirror is let in.
    - name: not-a-mirror-pod
      expression: '!("kubernetes.io/config.mirror" in object.metadata.?annotations.orValue({}))'
  variables:
    - name: annotations
      expression: object.metadata.?annotations.orValue({})
    - name: labels
      expression: object.metadata.?labels.orValue({})
    # A sandbox carries all of its pod's labels and annotations, and the list adds up to 11 bytes to each.
    - name: sandboxBytes
      expression: >-
        660 + variables.annotations.map(key, size(key) + size(bytes(variables.annotations[key])) + 11).sum()
        + variables.labels.map(key, size(key) + size(variables.labels[key]) + 11).sum()
    # Kubelet keeps a container's last attempt beside the one that runs.
    - name: containerBytes
      expression: >-
        (size(object.spec.containers) + size(object.spec.?initContainers.orValue([])))
        * (object.spec.restartPolicy == "Never" ? 750 : 1500)
    - name: largestBytes
      expression: (variables.annotations.map(key, size(bytes(variables.annotations[key]))) + [0]).max()
    - name: largest
      expression: variables.annotations.filter(key, size(bytes(variables.annotations[key])) == variables.largestBytes)
  validations:
    - expression: variables.sandboxBytes <= {{ $share }}
      message: This pod's labels and annotations are too large, since {{ $bound }}.
      messageExpression: >-
        "This pod's labels and annotations take " + string(variables.sandboxBytes / 1024) + " KiB, but {{ $bound }}. "
        + "The largest annotation is " + variables.largest[0] + ", with " + string(variables.largestBytes / 1024) + " KiB. "
        + (variables.largest[0] == "kubectl.kubernetes.io/last-applied-configuration"
        ? "Use kubectl create or kubectl apply --server-side for the pod, or for the run that copies it to its pods."
        : "Move that text into a ConfigMap or a file.")
    - expression: variables.containerBytes <= {{ $share }}
      message: This pod has too many containers, since {{ $bound }}. Split it into several pods.
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels: {{- include "bilgepump.labels" . | nindent 4 }}
spec:
  policyName: {{ $name }}
  validationActions: [{{ $action }}]
{{- end }}
