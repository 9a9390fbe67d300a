# Scrapes the nodes of the Compose file. The rules and the dashboard need only a job of any name that scrapes
# each node's /metrics.
global:
  scrape_interval: 5s
  evaluation_interval: 5s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: leveret
    static_configs:
      - targets: ["n1:15692", "n2:15692", "n3:15692"]
