# For `promtool test rules`.
rule_files: [../../docker/prometheus/rules.yml]
evaluation_interval: 10s
tests:
  - name: a healthy run that then finishes
    interval: 10s
    input_series:
      - { series: byzwire_rounds_total, values: 0+10x30 300x30 }
      - { series: byzwire_planned_rounds, values: 300x60 }
      - { series: byzwire_workers, values: 4x60 }
      - { series: byzwire_workers_present, values: 4x60 }
      - { series: byzwire_workers_needed, values: 3x60 }
      - { series: byzwire_loss, values: 2 1 0.5 0.001 0.004 0.002x55 }
      - { series: byzwire_diverged, values: 0x60 }
      - { series: 'byzwire_worker_rejections_total{worker="1", reason="malformed"}', values: 0x60 }
    promql_expr_test:
      - { expr: "count_over_time(ALERTS{alertstate='firing'}[10m])", eval_time: 10m, exp_samples: [] }

  - name: a long round whose steps go on
    interval: 10s
    input_series:
      - { series: byzwire_rounds_total, values: 3x60 }
      - { series: byzwire_planned_rounds, values: 15x60 }
      - { series: 'byzwire_worker_reported_steps{worker="1"}', values: 0+1x60 }
    alert_rule_test:
      - { alertname: ByzwireRunStalled, eval_time: 9m }

  - name: each kind of trouble
    interval: 10s
    input_series:
      - { series: byzwire_rounds_total, values: 0+10x6 60x54 }
      - { series: byzwire_planned_rounds, values: 300x60 }
      - { series: byzwire_workers, values: 16x60 }
      - { series: byzwire_workers_present, values: 16x5 8x54 }
      - { series: byzwire_workers_needed, values: 7x60 }
      - { series: byzwire_loss, values: 0.7 0.5 0.4 0.6 1.2x56 }
      - { series: 'byzwire_worker_rejections_total{worker="1", reason="not_finite"}', values: 3x60 }
    alert_rule_test:
      - { alertname: ByzwireRunStalled, eval_time: 2m }
      - alertname: ByzwireRunStalled
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations: { summary: No round has closed for three minutes. }
      - { alertname: ByzwireNearQuorum, eval_time: 1m }
      - alertname: ByzwireNearQuorum
        eval_time: 2m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations: { summary: "Only 8 workers are present, which is at most one above the quorum." }
      - alertname: ByzwireRejections
        eval_time: 10s  # Though the count was never seen to rise.
        exp_alerts:
          - exp_labels: { severity: warning, worker: "1", reason: not_finite }
            exp_annotations: { summary: Worker 1 has sent illegal messages (not_finite). }
      - { alertname: ByzwireRejections, eval_time: 6m }
      - { alertname: ByzwireDiverging, eval_time: 30s }
      - alertname: ByzwireDiverging
        eval_time: 1m
        exp_alerts: &diverging
          - exp_labels: { severity: critical }
            exp_annotations: { summary: "The model has blown up, or its loss has more than doubled." }

  - name: a server that exits after it diverged
    interval: 10s
    input_series:
      - { series: byzwire_diverged, values: 0 0 1 stale }
    alert_rule_test:
      - { alertname: ByzwireDiverging, eval_time: 5m, exp_alerts: *diverging }
