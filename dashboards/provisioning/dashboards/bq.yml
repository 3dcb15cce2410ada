apiVersion: 1
providers:
  - name: bq
    folder: bq
    type: file
    options:
      path: $GF_PATHS_PROVISIONING/../grafana
