rule_files:
  - alerts.yml

scrape_configs:
  - job_name: ttbench
    scrape_interval: 15s
    # authorization: {credentials_file: /etc/prometheus/ttbench-token} # TTBENCH_METRICS_TOKEN
    static_configs:
      - targets: ["127.0.0.1:8000"]
