rule_files:
  - prometheus-rules.yml
tests:
  - name: a fault fires across a change of coordinator and of status, and catching up does not
    interval: 1m
    input_series:
      - series: 'tidelog_group_status{instance="1", group="billing", status="stalled"}'
        values: 1x2 stale
      - series: 'tidelog_group_status{instance="2", group="billing", status="stopped"}'
        values: _x3 1x10
      - series: 'tidelog_group_status{instance="1", group="audit", status="catching_up"}'
        values: 1x10
    alert_rule_test:
      - eval_time: 4m
        alertname: TidelogGroupFault
      - eval_time: 6m
        alertname: TidelogGroupFault
        exp_alerts:
          - exp_labels: {severity: warning, group: billing}
            exp_annotations:
              summary: "Group billing is in trouble. `tidelog lag` says why."
  - name: a coming loss and a skip
    interval: 1m
    input_series:
      - series: 'tidelog_group_at_risk_in_seconds{group="billing"}'
        values: 3900-60x20
      - series: 'tidelog_group_last_skip_timestamp_seconds{group="billing"}'
        values: 60x20
    alert_rule_test:
      - eval_time: 5m
        alertname: TidelogGroupLossComing
      - eval_time: 10m
        alertname: TidelogGroupLossComing
        exp_alerts:
          - exp_labels: {severity: critical, group: billing}
            exp_annotations:
              summary: "Retention may delete unread records of billing in 55m 0s."
      - eval_time: 2m
        alertname: TidelogGroupSkippedRecords
        exp_alerts:
          - exp_labels: {severity: critical, group: billing}
            exp_annotations:
              summary: "Group billing has skipped records."
      - eval_time: 12m
        alertname: TidelogGroupSkippedRecords
  - name: the watching itself fails
    interval: 1m
    input_series:
      - series: 'tidelog_lag_complete{instance="1"}'
        values: 0x15
      - series: 'tidelog_lag_complete{instance="2"}'
        values: 1x15
      - series: 'tidelog_alert_delivery_problems{instance="1"}'
        values: 1x15
    alert_rule_test:
      - eval_time: 6m
        alertname: TidelogGroupsUnseen
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "Some groups cannot be seen, so their alerts cannot fire."
      - eval_time: 6m
        alertname: TidelogAlertsUndelivered
      - eval_time: 11m
        alertname: TidelogAlertsUndelivered
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "A receiver of alerts is failing. `tidelog alerts list` names it."
  - name: partitions and disks
    interval: 1m
    input_series:
      - series: 'tidelog_partitions_offline{instance="1"}'
        values: 0 0 2x15
      - series: 'tidelog_partitions_under_replicated{instance="1"}'
        values: 3x15
      - series: 'tidelog_partitions_under_replicated{instance="2"}'
        values: 4x15
      - series: 'tidelog_disk_free_bytes{node="1"}'
        values: 5x15
      - series: 'tidelog_disk_size_bytes{node="1"}'
        values: 100x15
    alert_rule_test:
      - eval_time: 1m
        alertname: TidelogPartitionsOffline
      - eval_time: 4m
        alertname: TidelogPartitionsOffline
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "Partitions without a leader: 2."
      - eval_time: 11m
        alertname: TidelogPartitionsUnderReplicated
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "Partitions with a replica out of sync: 7."
      - eval_time: 6m
        alertname: TidelogDiskNearlyFull
        exp_alerts:
          - exp_labels: {severity: critical, node: "1"}
            exp_annotations:
              summary: "Node 1 has 5% of its disk left."
  - name: a full disk and damage
    interval: 1m
    input_series:
      - series: 'tidelog_disk_refuses_writes{node="1"}'
        values: 0 1x10
      - series: 'tidelog_damaged_segments{node="2"}'
        values: 1x10
    alert_rule_test:
      - eval_time: 1m
        alertname: TidelogWritesRefused
        exp_alerts:
          - exp_labels: {severity: critical, node: "1"}
            exp_annotations:
              summary: "Node 1 refuses writes, because its disk is full."
      - eval_time: 6m
        alertname: TidelogDamagedSegments
        exp_alerts:
          - exp_labels: {severity: critical, node: "2"}
            exp_annotations:
              summary: "Node 2 has damage that no other replica could mend. Its log names the files."
