{{- if and (dig "admission" "ownNodeOnly" true .Values.AsMap) (include "bilgepump.hasAdmissionPolicies" .) }}
{{- $name := printf "%s-own-node" (include "bilgepump.name" .) -}}
# RBAC cannot narrow the agent's writes to one node. But a pod's token names its node, so admission can.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels: {{- include "bilgepump.labels" . | nindent 4 }}
spec:
  # It judges no one but the agents.
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [events], operations: [CREATE]}
      - {apiGroups: [""], apiVersions: [v1], resources: [nodes/status], operations: [UPDATE]}
  matchConditions:
    # It names no namespace, since kustomize would move the agents and not this text.
    # Kubernetes 1.30 and 1.31 can be set to leave the node out of tokens. The agents must still work there.
    - name: an-agent-on-a-node
      expression: >-
        request.userInfo.username.startsWith("system:serviceaccount:")
        && request.userInfo.username.endsWith(":{{ include "bilgepump.name" . }}")
        && "authentication.kubernetes.io/node-name" in request.userInfo.?extra.orValue({})
  variables:
    - name: node
      expression: request.userInfo.extra["authentication.kubernetes.io/node-name"][0]
    - name: isEvent
      expression: request.resource.resource == "events"
    - name: after
      expression: dyn(object)
    - name: before
      expression: dyn(oldObject)
    - name: otherConditions
      expression: >-
        [variables.before, variables.after].map(node,
        node.status.?conditions.orValue([]).filter(it, it.type != "ContainerListPressure"))
  validations:
    - expression: >-
        !variables.isEvent || (variables.after.?source.?host.orValue("") == variables.node
        && variables.after.?source.?component.orValue("") == "bilgepump"
        && variables.after.?reportingInstance.orValue("") == "" && variables.after.?reportingComponent.orValue("") == "")
      message: An agent's event must give bilgepump on the agent's own node as its source.
    - expression: >-
        !variables.isEvent || variables.after.involvedObject.kind in ["Namespace", "Pod"]
        || (variables.after.involvedObject.kind == "Node" && variables.after.involvedObject.name == variables.node)
      message: An agent's event must be about a Namespace, a Pod or the agent's own Node.
    - expression: variables.isEvent || request.name == variables.node
      message: An agent may patch only its own Node.
    # A patch of the status can change a Node's labels too.
    - expression: >-
        variables.isEvent || ([[variables.before, variables.after], [variables.after, variables.before]].all(pair,
        ["metadata", "status"].all(part, pair[0][part].all(key, key in ["conditions", "managedFields"]
        || (key in pair[1][part] && pair[0][part][key] == pair[1][part][key]))))
        && size(variables.otherConditions[0]) == size(variables.otherConditions[1])
        && variables.otherConditions[0].all(it, it in variables.otherConditions[1]))
      message: An agent may change only the condition ContainerListPressure.
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels: {{- include "bilgepump.labels" . | nindent 4 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
{{- end }}
