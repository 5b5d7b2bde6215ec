# Alerts on Seawall's metrics. docs/monitoring.md says what each one means.
groups:
  - name: seawall
    rules:
      - alert: SeawallAlarm
        # The second half is for a process's first alarm, which has no earlier sample to rise from.
        expr: >
          increase(seawall_alarms_total[5m]) > 0
          or (seawall_alarms_total unless seawall_alarms_total offset 5m)
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.kind }} on {{ $labels.subject }}"
          description: "`seawall top` and the log of {{ $labels.instance }} have sample keys."

      - alert: SeawallRedisAway
        expr: seawall_cut_off == 1
        for: 30s
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} reads without Redis"

      - alert: SeawallInvalidationsDeferred
        expr: seawall_deferred_invalidations > 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} holds {{ $value }} invalidations that others lack"
          description: "Unless they went through the outbox, they are lost if it is restarted now."

      - alert: SeawallBreakerOpen
        expr: seawall_breaker_open == 1
        for: 30s
        labels:
          severity: critical
        annotations:
          summary: "The database {{ $labels.origin }} keeps failing"

      - alert: SeawallLoadsRefused
        expr: sum by (namespace, cache) (rate(seawall_refusals_total[2m])) > 0
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "The cache {{ $labels.cache }} needs more loads than its origin allows"

      - alert: SeawallGateOpen
        expr: seawall_gate_open == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "The gate of {{ $labels.cache }} lets unknown keys through"
          description: "Its scan is failing or slow, or Redis is away."

      - alert: SeawallWritersWait
        expr: >
          sum by (namespace) (rate(seawall_invalidation_micros_total[5m]))
          / sum by (namespace) (rate(seawall_invalidations_total[5m])) > 250000
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Invalidations in {{ $labels.namespace }} take over 250 ms"
          description: "`seawall top` names the process that delays writers."
