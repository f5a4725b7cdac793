global:
  # Peaks and cleared alarms are held for a minute, so any interval up to that misses nothing.
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

alerting:
  alertmanagers:
    - static_configs:
        - targets: ["alertmanager:9093"]

scrape_configs:
  # The alerts and dashboards look for this job name. List every gateway under it.
  - job_name: pca-gateway
    static_configs:
      - targets: ["gateway:9883"]
