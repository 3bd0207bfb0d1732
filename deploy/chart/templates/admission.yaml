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
  variables:
    - name: annotations
      expression: object.metadata.?annotations.orValue({})
    - name: labels
      expression: object.metadata.?labels.orValue({})
    # Its static pod runs whether or not the mirror is let in. As a match condition, this would cost a copy of the pod.
    - name: isMirror
      expression: '"kubernetes.io/config.mirror" in variables.annotations'
    # The time of a loop grows with the square of its length, and anyone who may create a pod chooses that.
    - name: areFew
      expression: size(variables.annotations) + size(variables.labels) <= 100
    # A sandbox carries all of its pod's labels and annotations, and the list adds up to 11 bytes to each. Many are
    # measured as one text, which adds 7, and one more for each quote or line break.
    - name: sandboxBytes
      expression: >-
        660 + (variables.areFew
        ? variables.annotations.map(key, size(key) + size(bytes(variables.annotations[key])) + 11).sum()
        + variables.labels.map(key, size(key) + size(variables.labels[key]) + 11).sum()
        : size(bytes("%s%s".format([dyn(variables.annotations), dyn(variables.labels)])))
        + 4 * (size(variables.annotations) + size(variables.labels)))
    - name: containers
      expression: dyn(object.spec.containers) + dyn(object.spec.?initContainers.orValue([]))
    # Kubelet copies a container's preStop hook into its record, as JSON.
    - name: hooks
      expression: >-
        variables.containers.map(it, it.?lifecycle.?preStop.hasValue(), has(it.lifecycle.preStop.exec)
        ? it.lifecycle.preStop.exec.command.join('","') : "%s".format([dyn(it.lifecycle.preStop)]))
    # It also copies these three fields, and keeps a container's last attempt beside the one that runs.
    - name: attempts
      expression: 'object.spec.restartPolicy == "Never" ? 1 : 2'
    - name: containerBytes
      expression: >-
        variables.attempts * (size(variables.containers) * 700 + (size(variables.containers) * 700 > {{ $share }} ? 0
        : variables.containers.map(it, size(bytes("%s%s%s".format([dyn(it.?image.orValue("")),
        dyn(it.?terminationMessagePath.orValue("")), dyn(it.?ports.orValue([]))])))).sum()
        + variables.hooks.map(hook, size(bytes(hook))).sum()))
    # In JSON, each of these characters takes five bytes more.
    - name: escapeBytes
      expression: variables.attempts * 5 * variables.hooks.map(hook, size(hook.findAll("[<>&]"))).sum()
    - name: largestBytes
      expression: (variables.annotations.map(key, size(bytes(variables.annotations[key]))) + [0]).max()
    - name: largest
      expression: variables.annotations.filter(key, size(bytes(variables.annotations[key])) == variables.largestBytes)
  validations:
    - expression: variables.isMirror || variables.sandboxBytes <= {{ $share }}
      message: This pod's labels and annotations are too large, since {{ $bound }}.
      # The API server works out the message for every pod, and its variables anew, so many are not measured again.
      messageExpression: >-
        !variables.areFew ? "This pod's labels and annotations are too large, since {{ $bound }}. Give it fewer or smaller ones."
        : "This pod's labels and annotations take " + string(variables.sandboxBytes / 1024) + " KiB, but {{ $bound }}. "
        + "The largest annotation is " + variables.largest[0] + ", with " + string(variables.largestBytes / 1024) + " KiB. "
        + (variables.largest[0] == "kubectl.kubernetes.io/last-applied-configuration"
        ? "Use kubectl create or kubectl apply --server-side for the pod, or for the run that copies it to its pods."
        : "Move that text into a ConfigMap or a file.")
    - expression: >-
        variables.isMirror
        || (variables.containerBytes <= {{ $share }} && variables.containerBytes + variables.escapeBytes <= {{ $share }})
      message: >-
        This pod has too many containers, or their ports or preStop hooks are too large, since {{ $bound }}.
        Split it into several pods, or move a hook's script into a file.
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
