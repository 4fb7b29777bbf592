apiVersion: 1
providers:
  - name: byzwire
    type: file
    options: { path: /etc/grafana/provisioning/dashboards }
