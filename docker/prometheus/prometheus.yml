global:
  scrape_interval: 2s
  evaluation_interval: 2s

rule_files: [rules.yml]

scrape_configs:
  - job_name: byzwire-server
    static_configs:
      - targets: ["server:9100"]

  # A worker may lie here too. So it gets a few small samples, under its own names and its true id.
  - job_name: byzwire-workers
    scrape_interval: 5s
    sample_limit: 20
    body_size_limit: 64KB
    label_limit: 8
    label_value_length_limit: 64
    honor_timestamps: false
    file_sd_configs:
      - files: [workers.json]
    metric_relabel_configs:
      - source_labels: [__name__, direction]
        regex: byzwire_client_(connected|(bytes|compute_seconds|gradient_evaluations)_total);(up|down|)
        action: keep
      - regex: __name__|job|instance|direction
        action: labelkeep
      - source_labels: [instance]
        regex: worker-(\d+):\d+
        target_label: worker
