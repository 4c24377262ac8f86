apiVersion: 1
providers:
  - name: sightd
    type: file
    options:
      path: /etc/grafana/dashboards
