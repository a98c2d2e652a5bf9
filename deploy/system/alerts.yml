# Prometheus alert rules for the metrics of `shoalctl stats --prometheus`. docs/monitoring.md says
# how to collect those, and what to do about each alert.
groups:
  - name: shoal
    rules:
      - alert: ShoalDown
        expr: shoal_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }}:{{ $labels.mount }} is not mounted, or has ended"

      - alert: ShoalMetricsStale
        expr: time() - node_textfile_mtime_seconds{file=~".*shoal.*"} > 300
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} no longer writes {{ $labels.file }}"

      - alert: ShoalWaiting
        expr: shoal_waiting == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Calls on {{ $labels.instance }}:{{ $labels.mount }} are waiting"

      - alert: ShoalNoQuorum
        expr: shoal_quorate == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }}:{{ $labels.mount }} has no quorum"

      - alert: ShoalFilesLost
        expr: increase(shoal_lost_files_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }}:{{ $labels.mount }} has lost changes or file locks"

      - alert: ShoalCallStalled
        expr: shoal_oldest_operation_seconds > 60
        labels: {severity: warning}
        annotations:
          summary: "A call on {{ $labels.instance }}:{{ $labels.mount }} has stalled"

      - alert: ShoalNodeUnhealthy
        expr: shoal_nodes{state!~".*mount.*"} > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }}:{{ $labels.mount }} sees a node that is {{ $labels.state }}"

      - alert: ShoalNodeLeft
        expr: shoal_members < max_over_time(shoal_members[1h])
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }}:{{ $labels.mount }} has fewer members than before"

      - alert: ShoalRecoveryStuck
        expr: shoal_recovering == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }}:{{ $labels.mount }} is still waiting for a recovery"

      - alert: ShoalRecoveryFailing
        expr: shoal_recovery_error == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }}:{{ $labels.mount }} cannot fence or recover a node"

      - alert: ShoalFencingUnsafe
        expr: shoal_fencing_error == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }}:{{ $labels.mount }} cannot rely on fencing"

      - alert: ShoalPathDown
        expr: shoal_paths{state!="registered"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }}:{{ $labels.mount }} has a path that is {{ $labels.state }}"

      - alert: ShoalDamage
        expr: shoal_damage_total > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }}:{{ $labels.mount }} has found damage"

      - alert: ShoalSpaceLow
        expr: shoal_available_bytes / shoal_size_bytes < 0.10
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }}:{{ $labels.mount }} is over 90% full"

      - alert: ShoalFull
        expr: shoal_available_bytes / shoal_size_bytes < 0.01
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }}:{{ $labels.mount }} is full"

      - alert: ShoalQuotaNearlyReached
        expr: >
          shoal_quota_used_bytes / shoal_quota_limit_bytes > 0.90
          or shoal_quota_used_inodes / shoal_quota_limit_inodes > 0.90
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            The {{ $labels.kind }} {{ or $labels.path $labels.id }} has used over 90% of its quota
            on {{ $labels.instance }}:{{ $labels.mount }}
