# For `promtool test rules`. Each case lists every alert that fires.
rule_files: [alerts.yml]

tests:
  - name: a busy, healthy node that has just been through a failover
    interval: 1m
    input_series:
      - {series: 'up{job="nxkv", instance="a"}', values: 1x20}
      - {series: 'nxkv_ready{job="nxkv", instance="a"}', values: 1x18 0 1}
      - {series: 'nxkv_unavailable_total{job="nxkv", instance="a"}', values: 0x18 9 9}
      - {series: 'nxkv_leader_changes_total{job="nxkv", instance="a"}', values: 1x18 2 2}
      - {series: 'nxkv_replication_lag_entries{job="nxkv", instance="a"}', values: 3x18 9000 9000}
      - {series: 'nxkv_apply_lag_entries{job="nxkv", instance="a"}', values: 2x20}
      - {series: 'nxkv_data_bytes{job="nxkv", instance="a"}', values: 70x20}
      - {series: 'nxkv_data_limit_bytes{job="nxkv", instance="a"}', values: 100x20}
      - {series: 'nxkv_certificate_expiry_timestamp_seconds{job="nxkv", instance="a"}', values: 9000000x20}
      - {series: 'nxkv_fsync_seconds_bucket{job="nxkv", instance="a", le="0.064"}', values: 0+999x20}
      - {series: 'nxkv_fsync_seconds_bucket{job="nxkv", instance="a", le="0.256"}', values: 0+1000x20}
      - {series: 'nxkv_fsync_seconds_bucket{job="nxkv", instance="a", le="+Inf"}', values: 0+1000x20}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: []

  - name: a quorum, less one node that is down and one that is cut off
    interval: 1m
    input_series:
      - {series: 'up{job="nxkv", instance="a"}', values: 1x5}
      - {series: 'up{job="nxkv", instance="b"}', values: 1x5}
      - {series: 'up{job="nxkv", instance="c"}', values: 0x5}
      - {series: 'nxkv_ready{job="nxkv", instance="a"}', values: 1x5}
      - {series: 'nxkv_ready{job="nxkv", instance="b"}', values: 0x5}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="NxkvNodeNotReady", instance="b"}', value: 1}
          - {labels: '{alertname="NxkvNodeDown", instance="c"}', value: 1}

  - name: no quorum
    interval: 1m
    input_series:
      - {series: 'up{job="nxkv", instance="a"}', values: 1x10}
      - {series: 'nxkv_ready{job="nxkv", instance="a"}', values: 0x10}
      - {series: 'nxkv_unavailable_total{job="nxkv", instance="a"}', values: 0+5x10}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="NxkvNoQuorum"}', value: 1}
          - {labels: '{alertname="NxkvRequestsFailing"}', value: 1}

  - name: every node is down
    interval: 1m
    input_series:
      - {series: 'up{job="nxkv", instance="a"}', values: 0x5}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="NxkvNoQuorum"}', value: 1}
          - {labels: '{alertname="NxkvNodeDown", instance="a"}', value: 1}

  - name: a slow disk, and what follows from it
    interval: 1m
    input_series:
      - {series: 'nxkv_leader_changes_total{job="nxkv", instance="a"}', values: 0+1x20}
      - {series: 'nxkv_replication_lag_entries{job="nxkv", instance="a"}', values: 9000x20}
      - {series: 'nxkv_apply_lag_entries{job="nxkv", instance="b"}', values: 2000x20}
      - {series: 'nxkv_fsync_seconds_bucket{job="nxkv", instance="b", le="0.064"}', values: 0+900x20}
      - {series: 'nxkv_fsync_seconds_bucket{job="nxkv", instance="b", le="0.256"}', values: 0+1000x20}
      - {series: 'nxkv_fsync_seconds_bucket{job="nxkv", instance="b", le="+Inf"}', values: 0+1000x20}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="NxkvLeaderFlapping"}', value: 1}
          - {labels: '{alertname="NxkvMemberLagging", instance="a"}', value: 1}
          - {labels: '{alertname="NxkvApplyLagging", instance="b"}', value: 1}
          - {labels: '{alertname="NxkvSlowDisk", instance="b"}', value: 1}

  - name: a filling store
    interval: 1m
    input_series:
      - {series: 'nxkv_data_bytes{job="nxkv", instance="a"}', values: 85x10}
      - {series: 'nxkv_data_limit_bytes{job="nxkv", instance="a"}', values: 100x10}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="NxkvStoreFilling"}', value: 1}

  - name: a store that is suddenly full
    interval: 1m
    input_series:
      - {series: 'nxkv_data_bytes{job="nxkv", instance="a"}', values: 10 99}
      - {series: 'nxkv_data_limit_bytes{job="nxkv", instance="a"}', values: 100x1}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 1m
        exp_samples:
          - {labels: '{alertname="NxkvStoreFull"}', value: 1}

  - name: a certificate with a day left
    interval: 1m
    input_series:
      - {series: 'nxkv_certificate_expiry_timestamp_seconds{job="nxkv", instance="a"}', values: 86400x1}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 1m
        exp_samples:
          - {labels: '{alertname="NxkvCertificateExpiring", instance="a"}', value: 1}
