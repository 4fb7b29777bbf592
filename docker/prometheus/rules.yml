groups:
  - name: byzwire
    rules:
      - alert: ByzwireRunStalled
        expr: >-
          changes(byzwire_rounds_total[2m]) == 0 and byzwire_rounds_total < byzwire_planned_rounds
          unless on (instance)
          (changes(byzwire_worker_reported_steps[2m]) > 0 or changes(byzwire_worker_transfer_ratio[2m]) > 0)
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: No round has closed for three minutes.

      - alert: ByzwireNearQuorum
        expr: >-
          byzwire_workers_present <= byzwire_workers_needed + 1 and byzwire_workers_present < byzwire_workers
        for: 30s
        labels: { severity: warning }
        annotations:
          summary: "Only {{ $value }} workers are present, which is at most one above the quorum."

      - alert: ByzwireRejections
        expr: >-
          byzwire_worker_rejections_total
          > (byzwire_worker_rejections_total offset 5m or 0 * byzwire_worker_rejections_total)
        labels: { severity: warning }
        annotations:
          summary: "Worker {{ $labels.worker }} has sent illegal messages ({{ $labels.reason }})."

      - alert: ByzwireDiverging
        expr: >-
          max_over_time(byzwire_diverged[10m]) == 1
          or last_over_time(byzwire_loss[10m]) > 2 * min_over_time(byzwire_loss[1h]) + 0.1
        labels: { severity: critical }
        annotations:
          summary: The model has blown up, or its loss has more than doubled.
