# Runs as it is, or copy the job and the rule file into your own Prometheus's config.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  # The alerts know sightd by this name.
  - job_name: sightd
    static_configs:
      # From another machine, or where there is a token, name the address of `metrics_listen`.
      - targets: ["127.0.0.1:9750"]
