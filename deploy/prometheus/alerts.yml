# Test with: promtool test rules alerts.test.yml
groups:
  - name: pca-gateway-devices
    rules:
      # No `for`: the gateway has weighed the evidence already. No `== 1`: the series stays, at 0, for a minute
      # after a clear, so an alarm between two scrapes still fires. `severity` is the alarm's own.
      - alert: PcaGatewaySensorFault
        expr: |
          pca_gateway_device_alarm{kind!="silent", severity!="advisory"}
            unless on (instance, device) pca_gateway_device_shelved
        annotations:
          summary: "{{ $labels.device }} has a {{ $labels.kind }} alarm. Look at {{ $labels.channel }} first."

      - alert: PcaGatewayDeviceSilent
        expr: pca_gateway_device_alarm{kind="silent"} == 1 unless on (instance, device) pca_gateway_device_shelved
        for: 1m
        annotations:
          summary: "{{ $labels.device }} has stopped sending readings."

      - alert: PcaGatewayAlarmsOmitted
        expr: pca_gateway_devices_omitted{alarmed="true"} > 0
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} more devices of {{ $labels.instance }} are in alarm. See its live page."

      - alert: PcaGatewayModelStale
        expr: pca_gateway_model_stale == 1
        labels: { severity: advisory }
        annotations:
          summary: "The model {{ $labels.model }} on {{ $labels.instance }} is stale. Review its candidate."

      - alert: PcaGatewayModelProblem
        expr: pca_gateway_model_problem == 1
        labels: { severity: warning }
        annotations:
          summary: "A version of {{ $labels.model }} on {{ $labels.instance }} cannot be loaded or fitted."

  - name: pca-gateway-service
    rules:
      - alert: PcaGatewayDown
        expr: up{job="pca-gateway"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} does not answer."

      - alert: PcaGatewayNotScraped
        expr: absent(up{job="pca-gateway"})
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: Prometheus has no target in the job pca-gateway, so it cannot tell when a gateway is down.

      # The gateway judges this by each device's own pace, so a device that reports hourly does not set it off.
      - alert: PcaGatewayNothingScored
        expr: pca_gateway_scoring == 0 unless on (instance) pca_gateway_condition{condition="learning"}
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} is scoring nothing. Its live page says why."

      - alert: PcaGatewayMessagesRejected
        expr: |
          sum without (reason) (rate(pca_gateway_messages_rejected_total[15m]))
            > 0.1 * rate(pca_gateway_messages_received_total[15m])
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} rejects more than a tenth of its messages. Its log has examples."

      # A busy gateway always has a frame or two on the way. A backlog is more than a minute's worth of sending.
      - alert: PcaGatewayBacklog
        expr: pca_gateway_outbox_frames > 60 * rate(pca_gateway_frames_sent_total[5m])
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Scores are piling up on {{ $labels.instance }}. Check the uplink."

      - alert: PcaGatewayNotificationsFailing
        expr: pca_gateway_notification_failing == 1
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot notify {{ $labels.service }}. `pca-gateway status` says why."

      - alert: PcaGatewayAlarmsUndelivered
        expr: pca_gateway_outbox_alarms > 0
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: "Alarm events are waiting on {{ $labels.instance }}. Check its brokers."

      - alert: PcaGatewayDataLost
        expr: increase(pca_gateway_losses_total[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has lost data ({{ $labels.cause }}). Its log says what to do."
