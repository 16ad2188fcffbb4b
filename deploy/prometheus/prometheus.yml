rule_files:
  - alerts.yml

scrape_configs:
  - job_name: ttbench # the alerts look for this name
    scrape_interval: 15s
    static_configs:
      - targets: ["127.0.0.1:8000"]
