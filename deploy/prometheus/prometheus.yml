# A whole config for a Prometheus on the coordinator's host. Or copy its two parts into your own.
global:
  scrape_interval: 30s
  evaluation_interval: 30s

rule_files:
  - alerts.yml

scrape_configs:
  # The alerts and the dashboard know the coordinator by this job name.
  - job_name: rankwatch
    static_configs:
      - targets: ["127.0.0.1:7471"]
    # From another host, with the token of `rankwatch serve --token-file`:
    #authorization: {credentials_file: /etc/prometheus/rankwatch.token}
