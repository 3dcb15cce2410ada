# Scrapes a local bq. docs/dashboards.md says how to write the two secret files, which are read from beside this one.
global:
  scrape_interval: 5s

scrape_configs:
  # Training and sweeps, through Ray's metrics agent. On a cluster, list every node.
  - job_name: ray
    authorization:
      credentials_file: ray_token
    static_configs:
      - targets: ["127.0.0.1:8080"]

  - job_name: bq-serve
    authorization:
      credentials_file: api_key
    static_configs:
      - targets: ["127.0.0.1:8000"]
