# Plain Prometheus rules. They name a node by the label `node`, which the chart's PodMonitor adds.
# Critical is for a node or a control plane that is going down now. A warning can wait for the morning.
groups:
  - name: bilgepump
    rules:
      # A burst may take a list this high. That counts only if collection cannot bring it down, or does not.
      - alert: BilgepumpListNearCap
        expr: |
          (bilgepump_message_bytes / ignoring (list) group_left bilgepump_list_limit_bytes > 0.75 <= 1)
          and (
            bilgepump_message_bytes - bilgepump_reclaimable_bytes * ignoring (list) group_left bilgepump_collecting
              > ignoring (list) group_left 0.75 * bilgepump_list_limit_bytes
            or min_over_time(bilgepump_message_bytes[10m]) > ignoring (list) group_left 0.75 * bilgepump_list_limit_bytes
          )
        for: 30s
        labels: {severity: warning}
        annotations:
          summary: "The list of {{ $labels.list }} on {{ $labels.node }} is at {{ $value | humanizePercentage }} of kubelet's cap."
          runbook: docs/runbook.md#bilgepumplistnearcap
      # A list that grows towards the high watermark is no danger while collection will stop it there.
      - alert: BilgepumpListWillReachCap
        expr: |
          (predict_linear((bilgepump_message_bytes - bilgepump_reclaimable_bytes * ignoring (list) group_left bilgepump_collecting)[1h:1m], 4 * 3600)
            > ignoring (list) group_left bilgepump_list_limit_bytes)
          and (bilgepump_message_bytes / ignoring (list) group_left bilgepump_list_limit_bytes > 0.25 <= 1)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The list of {{ $labels.list }} on {{ $labels.node }} is on course to reach kubelet's cap within four hours."
          runbook: docs/runbook.md#bilgepumplistwillreachcap
      # An agent that is collecting gets a minute to mend this by itself.
      # One from before 0.3.0 gives only the list, and cannot be upgraded while its node is down.
      - alert: BilgepumpListOverCap
        expr: (bilgepump_message_bytes or bilgepump_list_bytes) > ignoring (list) group_left bilgepump_list_limit_bytes
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The list of {{ $labels.list }} on {{ $labels.node }} is over the cap. The node is NotReady, or will be in two minutes."
          runbook: docs/runbook.md#bilgepumplistovercap
      - alert: BilgepumpNothingSafeToRemove
        expr: bilgepump_shortfall == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A list on {{ $labels.node }} stays too large after every safe removal."
          runbook: docs/runbook.md#bilgepumpnothingsafetoremove
      # One burst ends in silence. Removals in every half hour for two hours, on whichever nodes, do not.
      - alert: BilgepumpRetentionCutShort
        expr: sum by (pod_namespace) (increase(bilgepump_early_removed_pods_total[30m])) > 0
        for: 2h
        labels: {severity: warning}
        annotations:
          summary: "Pods of the namespace {{ $labels.pod_namespace }} have been going ahead of their retention for two hours."
          runbook: docs/runbook.md#bilgepumpretentioncutshort
      # One alert for the fleet, whose clock runs on while nodes and agents come and go.
      - alert: BilgepumpDryRunForgotten
        expr: count(max by (node) (last_over_time(bilgepump_dry_run[15m])) == 1)
        for: 7d
        labels: {severity: warning}
        annotations:
          summary: "A dry run has lasted a week. Nothing is removed on {{ $value }} of the nodes, so they can still reach the cap."
          runbook: docs/runbook.md#bilgepumpdryrunforgotten
      - alert: BilgepumpNoRecentPass
        expr: time() - bilgepump_last_success_timestamp_seconds > 300 or up{job="bilgepump"} == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The agent on {{ $labels.node }} has had no successful pass lately, so the node is unprotected."
          runbook: docs/runbook.md#bilgepumpnorecentpass
      - alert: BilgepumpBadConfig
        expr: bilgepump_config_valid == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The settings on {{ $labels.node }} are bad. The agent runs on its last good ones, and with none it removes nothing."
          runbook: docs/runbook.md#bilgepumpbadconfig
      - alert: BilgepumpEtcdUnpinned
        expr: bilgepump_etcd_pin_wanted == 1 and bilgepump_etcd_pinned == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "etcd on {{ $labels.node }} is not on the CPUs meant for it."
          runbook: docs/runbook.md#bilgepumpetcdunpinned
      - alert: BilgepumpEtcdOnExclusiveCpu
        expr: bilgepump_etcd_exclusive_overlap_cpus > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "etcd on {{ $labels.node }} may run on {{ $value }} of other pods' exclusive CPUs."
          runbook: docs/runbook.md#bilgepumpetcdonexclusivecpu
      # A node that runs out of slots and memory together is only well packed.
      - alert: BilgepumpPodSlotsLow
        expr: |
          bilgepump_pod_slots_used / bilgepump_pod_slots >= 0.95
          and bilgepump_pod_memory_requested_bytes / bilgepump_pod_memory_allocatable_bytes < 0.5
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "Pods take {{ $value | humanizePercentage }} of the slots on {{ $labels.node }}, but request less than half of its memory."
          runbook: docs/runbook.md#bilgepumppodslotslow
      # A new node has no network until its CNI's pod has started.
      - alert: BilgepumpNetworkNotReady
        expr: bilgepump_network_ready == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The runtime on {{ $labels.node }} cannot give pods a network."
          runbook: docs/runbook.md#bilgepumpnetworknotready
      # The kernel's count includes kills at a container's own limit, so the node must have been short too.
      - alert: BilgepumpOomKills
        expr: |
          increase(bilgepump_node_oom_kills_total[15m]) > 0
          and min_over_time(bilgepump_node_memory_available_bytes[15m]) < 0.1 * bilgepump_node_memory_bytes
          and max_over_time(bilgepump_dead_memory_bytes[15m]) > 0.05 * bilgepump_node_memory_bytes
        labels: {severity: warning}
        annotations:
          summary: "The kernel on {{ $labels.node }} has killed a process while the node was short of memory, and finished pods hold some of it."
          runbook: docs/runbook.md#bilgepumpoomkills
      # The average also catches a crash loop, whose short runs would reset the clock.
      - alert: BilgepumpControlPlaneUnstable
        expr: avg_over_time(bilgepump_control_plane_running[5m]) < 0.5
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.component }} on {{ $labels.node }} is down."
          runbook: docs/runbook.md#bilgepumpcontrolplaneunstable
      - alert: BilgepumpControlPlaneUnstable
        expr: delta(bilgepump_control_plane_restarts[30m]) >= 2 unless avg_over_time(bilgepump_control_plane_running[5m]) < 0.5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.component }} on {{ $labels.node }} keeps restarting."
          runbook: docs/runbook.md#bilgepumpcontrolplaneunstable
