# promtool test rules deploy/alerts.test.yaml
rule_files: [chart/files/alerts.yaml]
evaluation_interval: 1m
tests:
  - name: a list is near the cap or over it, but never both
    interval: 1m
    input_series:
      - {series: 'bilgepump_list_limit_bytes{node="n1"}', values: 100x9}
      - {series: 'bilgepump_message_bytes{node="n1",list="sandboxes"}', values: 50 50 80 80 80 101 101 40 40 40}
      - {series: 'bilgepump_message_bytes{node="n1",list="containers"}', values: 10x9}
      - {series: 'bilgepump_reclaimable_bytes{node="n1",list="sandboxes"}', values: 0x9}
      - {series: 'bilgepump_collecting{node="n1"}', values: 1x9}
    alert_rule_test:
      - eval_time: 4m
        alertname: BilgepumpListNearCap
        exp_alerts:
          - exp_labels: {node: n1, list: sandboxes, severity: warning}
            exp_annotations:
              summary: The list of sandboxes on n1 is at 80% of kubelet's cap.
              runbook: docs/runbook.md#bilgepumplistnearcap
      - eval_time: 6m
        alertname: BilgepumpListOverCap
        exp_alerts:
          - exp_labels: {node: n1, list: sandboxes, severity: critical}
            exp_annotations:
              summary: >-
                The list of sandboxes on n1 is over the cap. The node is NotReady, or will be in two minutes.
              runbook: docs/runbook.md#bilgepumplistovercap
    promql_expr_test:
      - {eval_time: 1m, expr: &firing 'count by (alertname, node) (ALERTS{alertstate="firing"})', exp_samples: []}
      - {eval_time: 6m, expr: *firing, exp_samples: [{labels: '{alertname="BilgepumpListOverCap",node="n1"}', value: 1}]}
      - {eval_time: 8m, expr: *firing, exp_samples: []}

  - name: a list over the cap is no emergency while kubelet streams it, and is one where nothing says so
    interval: 1m
    input_series:
      - {series: 'bilgepump_list_limit_bytes{node="streams"}', values: 100x9}
      - {series: 'bilgepump_list_bytes{node="streams",list="containers"}', values: 118x9}
      - {series: 'bilgepump_message_bytes{node="streams",list="containers"}', values: 47x9}
      - {series: 'bilgepump_list_limit_bytes{node="earlier"}', values: 100x9}
      - {series: 'bilgepump_list_bytes{node="earlier",list="containers"}', values: 118x9}
    promql_expr_test:
      - {eval_time: 5m, expr: *firing, exp_samples: [{labels: '{alertname="BilgepumpListOverCap",node="earlier"}', value: 1}]}

  - name: growth is on course for the cap only if collection will not stop it
    interval: 1m
    input_series:
      - {series: 'bilgepump_list_limit_bytes{node="collected"}', values: 1000x60}
      - {series: 'bilgepump_message_bytes{node="collected",list="sandboxes"}', values: 200+4x60}
      - {series: 'bilgepump_reclaimable_bytes{node="collected",list="sandboxes"}', values: 100+4x60}
      - {series: 'bilgepump_collecting{node="collected"}', values: 1x60}
      - {series: 'bilgepump_list_limit_bytes{node="dry"}', values: 1000x60}
      - {series: 'bilgepump_message_bytes{node="dry",list="sandboxes"}', values: 200+4x60}
      - {series: 'bilgepump_reclaimable_bytes{node="dry",list="sandboxes"}', values: 100+4x60}
      - {series: 'bilgepump_collecting{node="dry"}', values: 0x60}
      - {series: 'bilgepump_list_limit_bytes{node="kept"}', values: 1000x60}
      - {series: 'bilgepump_message_bytes{node="kept",list="sandboxes"}', values: 200+4x60}
      - {series: 'bilgepump_reclaimable_bytes{node="kept",list="sandboxes"}', values: 0x60}
      - {series: 'bilgepump_collecting{node="kept"}', values: 1x60}
    promql_expr_test:
      - eval_time: 60m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="BilgepumpListWillReachCap",node="dry"}', value: 1}
          - {labels: '{alertname="BilgepumpListWillReachCap",node="kept"}', value: 1}

  - name: each lasting fault fires on its own node, and a brief one does not
    interval: 1m
    input_series:
      - {series: 'bilgepump_shortfall{node="full"}', values: 1x20}
      - {series: 'bilgepump_last_success_timestamp_seconds{node="stuck"}', values: 0x20}
      - {series: 'up{job="bilgepump",node="dead"}', values: 0x20}
      - {series: 'bilgepump_config_valid{node="typo"}', values: 0x20}
      - {series: 'bilgepump_etcd_pin_wanted{node="loose"}', values: 1x20}
      - {series: 'bilgepump_etcd_pinned{node="loose"}', values: 0x20}
      - {series: 'bilgepump_etcd_exclusive_overlap_cpus{node="loose"}', values: 2x20}
      - {series: 'bilgepump_shortfall{node="fine"}', values: 0x18 1 1}
      - {series: 'bilgepump_shortfall{node="starting"}', values: 0x12 1x7}
      - {series: 'bilgepump_etcd_pin_wanted{node="upgrading"}', values: 1x20}
      - {series: 'bilgepump_etcd_pinned{node="upgrading"}', values: 1x14 0x5}
      - {series: 'bilgepump_etcd_exclusive_overlap_cpus{node="upgrading"}', values: 0x17 2x2}
      - {series: 'bilgepump_last_success_timestamp_seconds{node="fine"}', values: 0+60x20}
      - {series: 'bilgepump_config_valid{node="fine"}', values: 1x18 0 0}
      - {series: 'bilgepump_etcd_pin_wanted{node="fine"}', values: 0x20}
      - {series: 'bilgepump_etcd_pinned{node="fine"}', values: 0x20}
      - {series: 'bilgepump_etcd_exclusive_overlap_cpus{node="fine"}', values: 0x19 1}
    promql_expr_test:
      - eval_time: 20m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="BilgepumpNothingSafeToRemove",node="full"}', value: 1}
          - {labels: '{alertname="BilgepumpNoRecentPass",node="stuck"}', value: 1}
          - {labels: '{alertname="BilgepumpNoRecentPass",node="dead"}', value: 1}
          - {labels: '{alertname="BilgepumpBadConfig",node="typo"}', value: 1}
          - {labels: '{alertname="BilgepumpEtcdUnpinned",node="loose"}', value: 1}
          - {labels: '{alertname="BilgepumpEtcdOnExclusiveCpu",node="loose"}', value: 1}

  - name: a burst that collection takes care of is silent, near the cap and just over it
    interval: 1m
    input_series:
      - {series: 'bilgepump_list_limit_bytes{node="burst"}', values: 100x25}
      - {series: 'bilgepump_message_bytes{node="burst",list="sandboxes"}', values: 20x9 85 85 85 110 20x11}
      - {series: 'bilgepump_reclaimable_bytes{node="burst",list="sandboxes"}', values: 0x9 70 70 70 90 0x11}
      - {series: 'bilgepump_collecting{node="burst"}', values: 1x25}
      - {series: 'bilgepump_list_limit_bytes{node="dry"}', values: 100x25}
      - {series: 'bilgepump_message_bytes{node="dry",list="sandboxes"}', values: 20x9 85x15}
      - {series: 'bilgepump_reclaimable_bytes{node="dry",list="sandboxes"}', values: 0x9 70x15}
      - {series: 'bilgepump_collecting{node="dry"}', values: 0x25}
      - {series: 'bilgepump_list_limit_bytes{node="stuck"}', values: 100x25}
      - {series: 'bilgepump_message_bytes{node="stuck",list="sandboxes"}', values: 20x9 85x15}
      - {series: 'bilgepump_reclaimable_bytes{node="stuck",list="sandboxes"}', values: 0x9 70x15}
      - {series: 'bilgepump_collecting{node="stuck"}', values: 1x25}
    promql_expr_test:
      - eval_time: 12m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="BilgepumpListNearCap",node="dry"}', value: 1}
      - eval_time: 13m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="BilgepumpListNearCap",node="dry"}', value: 1}
      - eval_time: 22m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="BilgepumpListNearCap",node="dry"}', value: 1}
          - {labels: '{alertname="BilgepumpListNearCap",node="stuck"}', value: 1}

  - name: slots are low only where they leave memory unused, and not on a node that is well packed
    interval: 1m
    input_series:
      - {series: 'bilgepump_pod_slots{node="wasted"}', values: 110x70}
      - {series: 'bilgepump_pod_slots_used{node="wasted"}', values: 110x70}
      - {series: 'bilgepump_pod_memory_allocatable_bytes{node="wasted"}', values: 100x70}
      - {series: 'bilgepump_pod_memory_requested_bytes{node="wasted"}', values: 20x70}
      - {series: 'bilgepump_pod_slots{node="packed"}', values: 110x70}
      - {series: 'bilgepump_pod_slots_used{node="packed"}', values: 110x70}
      - {series: 'bilgepump_pod_memory_allocatable_bytes{node="packed"}', values: 100x70}
      - {series: 'bilgepump_pod_memory_requested_bytes{node="packed"}', values: 85x70}
      - {series: 'bilgepump_pod_slots{node="busy"}', values: 110x70}
      - {series: 'bilgepump_pod_slots_used{node="busy"}', values: 100x70}
      - {series: 'bilgepump_pod_memory_allocatable_bytes{node="busy"}', values: 100x70}
      - {series: 'bilgepump_pod_memory_requested_bytes{node="busy"}', values: 20x70}
      - {series: 'bilgepump_pod_slots{node="burst"}', values: 110x70}
      - {series: 'bilgepump_pod_slots_used{node="burst"}', values: 50x39 110x30}
      - {series: 'bilgepump_pod_memory_allocatable_bytes{node="burst"}', values: 100x70}
      - {series: 'bilgepump_pod_memory_requested_bytes{node="burst"}', values: 20x70}
    promql_expr_test:
      - eval_time: 70m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="BilgepumpPodSlotsLow",node="wasted"}', value: 1}

  - name: a kill counts when a pile-up has left the node short, and not at a tenant's own limit
    interval: 1m
    input_series:
      - {series: 'bilgepump_node_oom_kills_total{node="short"}', values: 0x14 1x5}
      - {series: 'bilgepump_node_memory_bytes{node="short"}', values: 100x20}
      - {series: 'bilgepump_node_memory_available_bytes{node="short"}', values: 3x14 30x5}
      - {series: 'bilgepump_dead_memory_bytes{node="short"}', values: 9x20}
      - {series: 'bilgepump_node_oom_kills_total{node="own-limit"}', values: 0+1x20}
      - {series: 'bilgepump_node_memory_bytes{node="own-limit"}', values: 100x20}
      - {series: 'bilgepump_node_memory_available_bytes{node="own-limit"}', values: 60x20}
      - {series: 'bilgepump_dead_memory_bytes{node="own-limit"}', values: 9x20}
      - {series: 'bilgepump_pressure{node="own-limit",list="sandboxes"}', values: 1x20}
      - {series: 'bilgepump_node_oom_kills_total{node="no-pile-up"}', values: 0+1x20}
      - {series: 'bilgepump_node_memory_bytes{node="no-pile-up"}', values: 100x20}
      - {series: 'bilgepump_node_memory_available_bytes{node="no-pile-up"}', values: 3x20}
      - {series: 'bilgepump_dead_memory_bytes{node="no-pile-up"}', values: 1x20}
      - {series: 'bilgepump_node_oom_kills_total{node="long-ago"}', values: 7x20}
      - {series: 'bilgepump_node_memory_bytes{node="long-ago"}', values: 100x20}
      - {series: 'bilgepump_node_memory_available_bytes{node="long-ago"}', values: 3x20}
      - {series: 'bilgepump_dead_memory_bytes{node="long-ago"}', values: 9x20}
    promql_expr_test:
      - eval_time: 20m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="BilgepumpOomKills",node="short"}', value: 1}

  - name: a control plane that is down is critical, and one that has come back or a node's network is not
    interval: 1m
    input_series:
      - {series: 'bilgepump_control_plane_running{node="down",component="etcd"}', values: 0x20}
      - {series: 'bilgepump_control_plane_restarts{node="down",component="etcd"}', values: 0x20}
      - {series: 'bilgepump_control_plane_running{node="crash-loop",component="etcd"}', values: 1 0 0 0 1 0 0 0 1 0 0 0 1 0 0 0 1 0 0 0 1}
      - {series: 'bilgepump_control_plane_restarts{node="crash-loop",component="etcd"}', values: 0+1x20}
      - {series: 'bilgepump_control_plane_running{node="restarted",component="etcd"}', values: 1x20}
      - {series: 'bilgepump_control_plane_restarts{node="restarted",component="etcd"}', values: 0x4 1x4 2x10}
      - {series: 'bilgepump_control_plane_running{node="upgraded",component="etcd"}', values: 1x12 0 0 0 1x4}
      - {series: 'bilgepump_control_plane_restarts{node="upgraded",component="etcd"}', values: 7x15 0x4}
      - {series: 'bilgepump_network_ready{node="broken"}', values: 0x20}
      - {series: 'bilgepump_network_ready{node="new"}', values: _x12 0x8}
    promql_expr_test:
      - eval_time: 20m
        expr: 'count by (alertname, node, severity) (ALERTS{alertstate="firing"})'
        exp_samples:
          - {labels: '{alertname="BilgepumpControlPlaneUnstable",node="down",severity="critical"}', value: 1}
          - {labels: '{alertname="BilgepumpControlPlaneUnstable",node="crash-loop",severity="critical"}', value: 1}
          - {labels: '{alertname="BilgepumpControlPlaneUnstable",node="restarted",severity="warning"}', value: 1}
          - {labels: '{alertname="BilgepumpNetworkNotReady",node="broken",severity="warning"}', value: 1}

  - name: a dry run is forgotten after a week, though its nodes are replaced, and a node that collects is not counted
    interval: 10m
    input_series:
      - {series: 'bilgepump_dry_run{node="old"}', values: 1x500}
      - {series: 'bilgepump_dry_run{node="new"}', values: _x500 1x515 0x5}
      - {series: 'bilgepump_dry_run{node="collects"}', values: 0x1020}
    alert_rule_test:
      - {eval_time: 6d, alertname: BilgepumpDryRunForgotten, exp_alerts: []}
      - eval_time: 7d1h
        alertname: BilgepumpDryRunForgotten
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: A dry run has lasted a week. Nothing is removed on 1 of the nodes, so they can still reach the cap.
              runbook: docs/runbook.md#bilgepumpdryrunforgotten
      - {eval_time: 7d2h, alertname: BilgepumpDryRunForgotten, exp_alerts: []}

  - name: retention is cut short only where early removals go on, even if they move between nodes
    interval: 10m
    input_series:
      - {series: 'bilgepump_early_removed_pods_total{node="n1",pod_namespace="ci"}', values: 0+1x7 7x16}
      - {series: 'bilgepump_early_removed_pods_total{node="n2",pod_namespace="ci"}', values: _x7 0+1x8 8x7}
      - {series: 'bilgepump_early_removed_pods_total{node="n1",pod_namespace="burst"}', values: 0 500x23}
      - {series: 'bilgepump_early_removed_pods_total{node="n1",pod_namespace="_other"}', values: 0x24}
    alert_rule_test:
      - {eval_time: 100m, alertname: BilgepumpRetentionCutShort, exp_alerts: []}
      - eval_time: 140m
        alertname: BilgepumpRetentionCutShort
        exp_alerts:
          - exp_labels: {pod_namespace: ci, severity: warning}
            exp_annotations:
              summary: Pods of the namespace ci have been going ahead of their retention for two hours.
              runbook: docs/runbook.md#bilgepumpretentioncutshort
      - {eval_time: 200m, alertname: BilgepumpRetentionCutShort, exp_alerts: []}
