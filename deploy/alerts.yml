# Prometheus alerts for nxkv. Scrape each cluster as one job, whose name begins with "nxkv".
groups:
  - name: nxkv
    rules:
      - alert: NxkvNoQuorum
        expr: |
          count by (job) (up{job=~"nxkv.*"}) unless on (job) (nxkv_ready == 1)
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: No node of {{ $labels.job }} can serve. Run `nxkv cluster status`.

      - alert: NxkvNodeDown
        expr: up{job=~"nxkv.*"} == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} does not answer. Start it or replace it.'

      - alert: NxkvNodeNotReady
        expr: nxkv_ready == 0 and on (job) (nxkv_ready == 1)
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} runs, but is out of touch with the quorum.'

      - alert: NxkvRequestsFailing
        expr: sum by (job) (rate(nxkv_unavailable_total[2m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Requests to {{ $labels.job }} keep timing out.

      - alert: NxkvLeaderFlapping
        # A rolling restart of five nodes can change the leader five times.
        expr: max by (job) (increase(nxkv_leader_changes_total[15m])) > 6
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.job }} keeps electing leaders. Check its disks, network and --election-timeout.'

      - alert: NxkvMemberLagging
        expr: nxkv_replication_lag_entries > 5000
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A member of {{ $labels.job }} is far behind the leader.

      - alert: NxkvApplyLagging
        expr: nxkv_apply_lag_entries > 1000
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} stores entries faster than it applies them.'

      - alert: NxkvSlowDisk
        expr: histogram_quantile(0.99, rate(nxkv_fsync_seconds_bucket[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: One sync in a hundred takes {{ $labels.instance }} over 100 ms.

      - alert: NxkvStoreFilling
        expr: max by (job) (nxkv_data_bytes / nxkv_data_limit_bytes) > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.job }} is over 80% full. Delete keys, or run `nxkv cluster limit`.'

      - alert: NxkvStoreFull
        expr: max by (job) (nxkv_data_bytes / nxkv_data_limit_bytes) > 0.98
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.job }} is about to refuse new keys and locks, or does already.'

      - alert: NxkvCertificateExpiring
        expr: nxkv_certificate_expiry_timestamp_seconds - time() < 21 * 86400
        labels: {severity: warning}
        annotations:
          summary: The certificate of {{ $labels.instance }} expires within three weeks.
