# The broker, the gateway, Prometheus, Alertmanager and Grafana. Every port is open to this machine only: see
# docs/deploy.md.
#   docker compose up -d                  waits for your sensors
#   docker compose --profile demo up -d   adds simulated ones, with faults

x-service: &service
  restart: unless-stopped
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: local # rotates, so that logs cannot fill the disk

services:
  mosquitto:
    <<: *service
    image: eclipse-mosquitto:2.0.22
    ports: ["127.0.0.1:1883:1883"]
    volumes:
      - ./deploy/mosquitto/container.conf:/mosquitto/config/mosquitto.conf:ro
      - ./deploy/mosquitto/mosquitto.conf:/mosquitto/config/conf.d/pca-gateway.conf:ro
      - mosquitto:/mosquitto/data
    healthcheck:
      test: ["CMD", "nc", "-z", "127.0.0.1", "1883"]
      interval: 10s

  gateway: # its health check is in the Dockerfile
    <<: *service
    build: .
    command: ["run", "--config", "/etc/pca-gateway/gateway.toml"]
    ports: ["127.0.0.1:9883:9883"]
    volumes:
      - ./deploy/gateway.toml:/etc/pca-gateway/gateway.toml:ro
      - models:/data/models
      - state:/data/state
    extra_hosts: ["host.docker.internal:host-gateway"]
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    stop_grace_period: 20s
    depends_on:
      mosquitto: { condition: service_healthy }

  sensors:
    <<: *service
    profiles: [demo]
    build: .
    command:
      - simulate
      - --broker=mqtt://mosquitto:1883
      - --devices=12
      - --rate=2
      - --fault=bias:device=sim03,channel=ch05,start=120
      - --fault=stuck:device=sim07,channel=ch11,start=240,length=240
      - --fault=dropout:device=sim10,channel=ch08,start=480,length=240
    healthcheck: { disable: true }
    depends_on:
      gateway: { condition: service_healthy }

  prometheus:
    <<: *service
    image: prom/prometheus:v3.5.0
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --storage.tsdb.retention.time=30d
      - --storage.tsdb.retention.size=2GB
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./deploy/prometheus:/etc/prometheus:ro
      - prometheus:/prometheus
    healthcheck:
      test: ["CMD", "wget", "-q", "--spider", "http://127.0.0.1:9090/-/ready"]
      interval: 15s
      start_period: 60s

  alertmanager: # fill in its receiver, in deploy/alertmanager/alertmanager.yml
    <<: *service
    image: prom/alertmanager:v0.28.1
    command:
      - --config.file=/etc/alertmanager/alertmanager.yml
      - --storage.path=/alertmanager
      - --cluster.listen-address= # it has no peers
    ports: ["127.0.0.1:9093:9093"]
    volumes:
      - ./deploy/alertmanager:/etc/alertmanager:ro
      - alertmanager:/alertmanager
    extra_hosts: ["host.docker.internal:host-gateway"]
    healthcheck:
      test: ["CMD", "wget", "-q", "--spider", "http://127.0.0.1:9093/-/ready"]
      interval: 15s

  grafana:
    <<: *service
    image: grafana/grafana:12.3.1
    environment:
      # Anyone who reaches the port may look. There is no account, and so no password to guess.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/fleet.json
      # Escapes quotes in a device's name before it goes into a query.
      GF_FEATURE_TOGGLES_ENABLE: prometheusSpecialCharsInLabelValues
      # The link may be metered.
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./deploy/grafana/provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - ./deploy/grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./deploy/grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana
    healthcheck:
      test: ["CMD", "wget", "-q", "--spider", "http://127.0.0.1:3000/api/health"]
      interval: 15s
      start_period: 120s

volumes:
  mosquitto:
  models:
  state:
  prometheus:
  alertmanager:
  grafana:
