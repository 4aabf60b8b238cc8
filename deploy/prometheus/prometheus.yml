global:
  scrape_interval: 10s

rule_files: [alerts.yml]

scrape_configs:
  # Each replica directly: through nginx, every scrape would see another one's counters.
  - job_name: padserve
    metrics_path: /metrics
    authorization:
      credentials_file: /run/padserve-key
    dns_sd_configs:
      - names: [padserve, padserve-gpu, gateway]
        type: A
        port: 8000
        refresh_interval: 10s
