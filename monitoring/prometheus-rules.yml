# Alerts for Tidelog, and for a cluster that `tidelog monitor` watches.
# A group's series move between nodes with its coordinator, so each rule drops the instance.
groups:
  - name: tidelog-groups
    rules:
      - alert: TidelogGroupFault
        expr: max by (job, group) (tidelog_group_status{status=~"falling_behind|blocked|stopped|stalled"}) == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Group {{ $labels.group }} is in trouble. `tidelog lag` says why."
      - alert: TidelogGroupLossComing
        expr: min by (job, group) (tidelog_group_at_risk_in_seconds) < 3600
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "Retention may delete unread records of {{ $labels.group }} in {{ $value | humanizeDuration }}."
      - alert: TidelogGroupSkippedRecords
        expr: time() - max by (job, group) (tidelog_group_last_skip_timestamp_seconds) < 600
        labels:
          severity: critical
        annotations:
          summary: "Group {{ $labels.group }} has skipped records."
      - alert: TidelogGroupsUnseen
        expr: min by (job) (tidelog_lag_complete) == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Some groups cannot be seen, so their alerts cannot fire."
      - alert: TidelogAlertsUndelivered
        expr: sum by (job) (tidelog_alert_delivery_problems) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "A receiver of alerts is failing. `tidelog alerts list` names it."
  - name: tidelog-cluster
    rules:
      - alert: TidelogPartitionsOffline
        expr: sum by (job) (tidelog_partitions_offline) > 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "Partitions without a leader: {{ $value }}."
      - alert: TidelogPartitionsUnderReplicated
        expr: sum by (job) (tidelog_partitions_under_replicated) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Partitions with a replica out of sync: {{ $value }}."
      - alert: TidelogDiskNearlyFull
        expr: min by (job, node) (tidelog_disk_free_bytes / tidelog_disk_size_bytes) < 0.1
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "Node {{ $labels.node }} has {{ $value | humanizePercentage }} of its disk left."
      - alert: TidelogWritesRefused
        expr: max by (job, node) (tidelog_disk_refuses_writes) == 1
        labels:
          severity: critical
        annotations:
          summary: "Node {{ $labels.node }} refuses writes, because its disk is full."
      - alert: TidelogDamagedSegments
        expr: max by (job, node) (tidelog_damaged_segments) > 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "Node {{ $labels.node }} has damage that no other replica could mend. Its log names the files."
