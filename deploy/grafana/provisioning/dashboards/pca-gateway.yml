apiVersion: 1
providers:
  - name: pca-gateway
    folder: pca-gateway
    type: file
    options:
      path: /etc/grafana/dashboards
