{{- $name := include "bilgepump.name" . }}
{{- range list "name" "instance" "component" }}
{{- if hasKey ($.Values.podLabels | default dict) (print "app.kubernetes.io/" .) }}
{{- fail (printf "podLabels cannot set app.kubernetes.io/%s: a DaemonSet selects its pods by that label" .) }}
{{- end }}
{{- end }}
{{- /* Under --reuse-values, a value that is newer than the installed release has no default. */}}
{{- $values := .Values.AsMap }}
{{- $tolerations := dig "tolerations" (list (dict "operator" "Exists")) $values }}
{{- $maxUnavailable := dig "updateStrategy" "rollingUpdate" "maxUnavailable" "10%" $values }}
{{- $socket := .Values.host.runtimeSocket }}
{{- $runtimeMount := ternary "/host/run" "/host/runtime" (empty $socket) }}
{{- $all := dict "root" . }}
{{- include "bilgepump.pools" $all }}
{{- range $pool := reverse $all.pools }}
{{- $podLogs := dig "kubelet" "pod_logs_dir" "/var/log/pods" $pool.config }}
{{- range $pins := ternary (list false true) (list false) $.Values.pin.enabled }}
{{- /* A pool has components of its own, since the selector of an installed DaemonSet cannot be narrowed. */}}
{{- $component := ternary "pin" "agent" $pins }}
{{- with $pool.name }}{{ $component = printf "%s-%s" (ternary "pin" "pool" $pins) . }}{{ end }}
{{- with $ }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ $name }}{{ if ne $component "agent" }}-{{ $component }}{{ end }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "bilgepump.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "bilgepump.labels" . | nindent 6 }}
      app.kubernetes.io/component: {{ $component }}
  updateStrategy:
    {{- with (.Values.updateStrategy).type }}
    type: {{ . }}
    {{- end }}
    {{- if ne ((.Values.updateStrategy).type | toString) "OnDelete" }}
    rollingUpdate: {maxUnavailable: {{ $maxUnavailable }}, maxSurge: 0}
    {{- end }}
  template:
    metadata:
      labels: {{- include "bilgepump.labels" . | nindent 8 }}
        app.kubernetes.io/component: {{ $component }}
        {{- with .Values.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- with .Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ $name }}
      # It has to outlive the outage that it guards against, in which the CNI may be what is broken.
      {{- with include "bilgepump.priorityClass" . }}
      priorityClassName: {{ quote . }}
      {{- end }}
      tolerations: {{- toYaml $tolerations | nindent 8 }}
      hostNetwork: true
      dnsPolicy: Default
      enableServiceLinks: false
      nodeSelector: {{- toYaml .Values.nodeSelector | nindent 8 }}
      {{- if $pins }}
      hostPID: true
      {{- end }}
      affinity: {{- include "bilgepump.affinity" (dict "Values" .Values "pool" $pool "pins" $pins) | nindent 8 }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets: {{- toYaml . | nindent 8 }}
      {{- end }}
      containers:
        - name: bilgepump
          image: {{ include "bilgepump.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [/usr/bin/bilgepump]
          args:
            - run
            - --log-format={{ .Values.logFormat }}
            - --set=metrics.listen={{ .Values.metrics.address }}:{{ .Values.metrics.port }}
          # Settings here are variables and not flags, so that they also hold under `kubectl exec`.
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            # An order to sweep counts only on this very pod, and only kubelet's runtime runs it.
            - name: BILGEPUMP_POD_UID
              valueFrom: {fieldRef: {fieldPath: metadata.uid}}
            {{- with $socket }}
            - {name: CONTAINER_RUNTIME_ENDPOINT, value: {{ $runtimeMount }}/{{ base . }}}
            {{- end }}
            - {name: BILGEPUMP_CLUSTER_CONFIG, value: /etc/bilgepump-cluster/config.toml}
            {{- if and $pins .Values.pin.dockerSocket }}
            - {name: BILGEPUMP_DOCKER_ENDPOINT, value: /host/docker/{{ base .Values.pin.dockerSocket }}}
            {{- end }}
            {{- with .Values.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          # The host port also keeps a second agent off the node.
          ports:
            - {name: metrics, containerPort: {{ .Values.metrics.port }}, hostPort: {{ .Values.metrics.port }}}
          {{- $probed := .Values.metrics.address | replace "[::]" "" | trimAll "[]" }}
          {{- if eq $probed "0.0.0.0" }}{{ $probed = "127.0.0.1" }}{{ end }}
          # /healthz asks nothing of the runtime or the API server. A sunk node could not restart the agent.
          livenessProbe:
            httpGet: {path: /healthz, port: metrics{{ with $probed }}, host: {{ quote . }}{{ end }}}
            periodSeconds: 30
            timeoutSeconds: 15
            failureThreshold: 10
          readinessProbe:
            httpGet: {path: /readyz, port: metrics{{ with $probed }}, host: {{ quote . }}{{ end }}}
            timeoutSeconds: 5
          resources: {{- toYaml .Values.resources | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            # The CRI socket is root's.
            runAsUser: 0
            privileged: false
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile: {type: RuntimeDefault}
            capabilities:
              drop: [ALL]
              {{- if $pins }}
              add: [SYS_NICE]
              {{- end }}
            {{- with .Values.seLinuxType | default (and (include "bilgepump.onOpenShift" .) "spc_t") }}
            seLinuxOptions: {type: {{ quote . }}}
            {{- end }}
          # A folder that holds other pods' mounts needs HostToContainer, or this pod would keep them alive.
          volumeMounts:
            - {name: runtime, mountPath: {{ $runtimeMount }}, readOnly: true, mountPropagation: HostToContainer}
            - {name: state, mountPath: /var/lib/bilgepump}
            # Writable, to delete collected pods' logs when their disk is short.
            - {name: pod-logs, mountPath: {{ quote $podLogs }}}
            - {name: cluster-config, mountPath: /etc/bilgepump-cluster, readOnly: true}
            {{- if .Values.host.configDir }}
            - {name: node-config, mountPath: /etc/bilgepump, readOnly: true}
            {{- end }}
            {{- if $pins }}
            {{- range $index, $dir := .Values.pin.kubeletDirs }}
            - {name: kubelet-{{ $index }}, mountPath: {{ quote $dir }}, readOnly: true, mountPropagation: HostToContainer}
            {{- end }}
            {{- if .Values.pin.dockerSocket }}
            - {name: docker, mountPath: /host/docker, readOnly: true, mountPropagation: HostToContainer}
            {{- end }}
            {{- end }}
      volumes:
        # A folder, since a runtime that restarts makes a new socket.
        - {name: runtime, hostPath: {path: {{ ternary "/run" (dir (toString $socket)) (empty $socket) | quote }}, type: Directory}}
        - {name: state, hostPath: {path: /var/lib/bilgepump, type: DirectoryOrCreate}}
        - {name: pod-logs, hostPath: {path: {{ quote $podLogs }}, type: Directory}}
        - {name: cluster-config, configMap: {name: {{ $pool.configMap }}}}
        {{- with .Values.host.configDir }}
        - {name: node-config, hostPath: {path: {{ quote . }}, type: DirectoryOrCreate}}
        {{- end }}
        {{- if $pins }}
        {{- range $index, $dir := .Values.pin.kubeletDirs }}
        - {name: kubelet-{{ $index }}, hostPath: {path: {{ quote $dir }}, type: DirectoryOrCreate}}
        {{- end }}
        {{- with .Values.pin.dockerSocket }}
        - {name: docker, hostPath: {path: {{ dir . | quote }}, type: Directory}}
        {{- end }}
        {{- end }}
{{- end }}
{{- end }}
{{- end }}
