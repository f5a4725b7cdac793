apiVersion: 1
datasources:
  # The dashboards' data source variable starts at the default.
  - name: Prometheus
    uid: prometheus
    type: prometheus
    access: proxy
    url: http://prometheus:9090
    isDefault: true
    jsonData:
      timeInterval: 15s # Prometheus's scrape interval
