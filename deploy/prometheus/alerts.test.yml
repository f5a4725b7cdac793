# Each case has series that must fire the rule, and look-alikes that must not.
rule_files: [alerts.yml]

tests:
  - name: a fault fires, even one that cleared before the scrape; advisories and shelved devices do not
    interval: 1m
    input_series:
      - { series: 'pca_gateway_device_alarm{instance="a",device="p1",kind="bias",severity="warning",channel="T1"}', values: "_ 0 stale" }
      - { series: 'pca_gateway_device_alarm{instance="a",device="p2",kind="drift",severity="advisory",channel="T1"}', values: "1x2" }
      - { series: 'pca_gateway_device_alarm{instance="a",device="p3",kind="silent",severity="warning"}', values: "1x2" }
      - { series: 'pca_gateway_device_alarm{instance="b",device="p1",kind="bias",severity="warning",channel="T1"}', values: "1x2" }
      - { series: 'pca_gateway_device_shelved{instance="b",device="p1"}', values: "1x2" }
    alert_rule_test:
      - alertname: PcaGatewaySensorFault
        eval_time: 1m
        exp_alerts:
          - exp_labels: { instance: a, device: p1, kind: bias, severity: warning, channel: T1 }
            exp_annotations: { summary: p1 has a bias alarm. Look at T1 first. }
      - { alertname: PcaGatewaySensorFault, eval_time: 2m }

  - name: a silent device fires, unless it is back or shelved
    interval: 1m
    input_series:
      - { series: 'pca_gateway_device_alarm{instance="a",device="p1",kind="silent",severity="warning"}', values: "1 1" }
      - { series: 'pca_gateway_device_alarm{instance="a",device="p2",kind="silent",severity="warning"}', values: "1 0" }
      - { series: 'pca_gateway_device_alarm{instance="a",device="p3",kind="silent",severity="warning"}', values: "1 1" }
      - { series: 'pca_gateway_device_shelved{instance="a",device="p3"}', values: "1 1" }
    alert_rule_test:
      - alertname: PcaGatewayDeviceSilent
        eval_time: 1m
        exp_alerts:
          - exp_labels: { instance: a, device: p1, kind: silent, severity: warning }
            exp_annotations: { summary: p1 has stopped sending readings. }

  - name: devices beyond the cap fire only if they are in alarm
    interval: 1m
    input_series:
      - { series: 'pca_gateway_devices_omitted{instance="a",alarmed="true"}', values: "0 7 7" }
      - { series: 'pca_gateway_devices_omitted{instance="a",alarmed="false"}', values: "750x2" }
    alert_rule_test:
      - { alertname: PcaGatewayAlarmsOmitted, eval_time: 1m }
      - alertname: PcaGatewayAlarmsOmitted
        eval_time: 2m
        exp_alerts:
          - exp_labels: { instance: a, alarmed: "true", severity: warning }
            exp_annotations: { summary: 7 more devices of a are in alarm. See its live page. }

  - name: a stale model is an advisory
    interval: 1m
    input_series:
      - { series: 'pca_gateway_model_stale{instance="a",model="pump"}', values: "1" }
      - { series: 'pca_gateway_model_stale{instance="a",model="fan"}', values: "0" }
      - { series: 'pca_gateway_model_problem{instance="a",model="pump"}', values: "0" }
      - { series: 'pca_gateway_model_problem{instance="a",model="fan"}', values: "1" }
    alert_rule_test:
      - alertname: PcaGatewayModelProblem
        eval_time: 0m
        exp_alerts:
          - exp_labels: { instance: a, model: fan, severity: warning }
            exp_annotations: { summary: A version of fan on a cannot be loaded or fitted. }
      - alertname: PcaGatewayModelStale
        eval_time: 0m
        exp_alerts:
          - exp_labels: { instance: a, model: pump, severity: advisory }
            exp_annotations: { summary: The model pump on a is stale. Review its candidate. }

  - name: a gateway that stays down fires, and a restart does not
    interval: 1m
    input_series:
      - { series: 'up{job="pca-gateway",instance="a"}', values: "0x6" }
      - { series: 'up{job="pca-gateway",instance="b"}', values: "1x5 0" }
      - { series: 'up{job="other",instance="c"}', values: "0x6" }
    alert_rule_test:
      - alertname: PcaGatewayDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: { job: pca-gateway, instance: a, severity: critical }
            exp_annotations: { summary: a does not answer. }
      - { alertname: PcaGatewayNotScraped, eval_time: 6m }

  - name: a job under another name is noticed
    interval: 1m
    input_series:
      - { series: 'up{job="gateways",instance="a"}', values: "1x6" }
    alert_rule_test:
      - alertname: PcaGatewayNotScraped
        eval_time: 6m
        exp_alerts:
          - exp_labels: { job: pca-gateway, severity: critical }
            exp_annotations:
              summary: Prometheus has no target in the job pca-gateway, so it cannot tell when a gateway is down.

  - name: scoring nothing fires whatever the reasons, except while learning
    interval: 1m
    input_series:
      - { series: 'pca_gateway_scoring{instance="a"}', values: "0x6" }
      - { series: 'pca_gateway_condition{instance="a",condition="waiting"}', values: "1x2 stale" }
      - { series: 'pca_gateway_condition{instance="a",condition="rejecting"}', values: "_ _ _ 1x3" }
      - { series: 'pca_gateway_scoring{instance="b"}', values: "0x6" }
      - { series: 'pca_gateway_condition{instance="b",condition="learning"}', values: "1x6" }
      - { series: 'pca_gateway_scoring{instance="c"}', values: "0x2 1x3" }
    alert_rule_test:
      - alertname: PcaGatewayNothingScored
        eval_time: 6m
        exp_alerts:
          - exp_labels: { instance: a, severity: critical }
            exp_annotations: { summary: a is scoring nothing. Its live page says why. }

  - name: many rejections fire, and a few do not
    interval: 1m
    input_series:
      - { series: 'pca_gateway_messages_received_total{instance="a"}', values: "0+100x20" }
      - { series: 'pca_gateway_messages_rejected_total{instance="a",reason="x"}', values: "0+8x20" }
      - { series: 'pca_gateway_messages_rejected_total{instance="a",reason="y"}', values: "0+8x20" }
      - { series: 'pca_gateway_messages_received_total{instance="b"}', values: "0+100x20" }
      - { series: 'pca_gateway_messages_rejected_total{instance="b",reason="x"}', values: "0+8x20" }
    alert_rule_test:
      - alertname: PcaGatewayMessagesRejected
        eval_time: 20m
        exp_alerts:
          - exp_labels: { instance: a, severity: warning }
            exp_annotations: { summary: a rejects more than a tenth of its messages. Its log has examples. }

  - name: a stalled uplink fires, and a busy or an idle one does not
    interval: 1m
    input_series:
      - { series: 'pca_gateway_outbox_frames{instance="a"}', values: "0+6x15" }
      - { series: 'pca_gateway_frames_sent_total{instance="a"}', values: "500x15" }
      - { series: 'pca_gateway_outbox_frames{instance="b"}', values: "3x15" }
      - { series: 'pca_gateway_frames_sent_total{instance="b"}', values: "0+200x15" }
      - { series: 'pca_gateway_outbox_frames{instance="c"}', values: "0x15" }
      - { series: 'pca_gateway_frames_sent_total{instance="c"}', values: "500x15" }
    alert_rule_test:
      - { alertname: PcaGatewayBacklog, eval_time: 5m }
      - alertname: PcaGatewayBacklog
        eval_time: 15m
        exp_alerts:
          - exp_labels: { instance: a, severity: warning }
            exp_annotations: { summary: Scores are piling up on a. Check the uplink. }

  - name: a dead notification service fires, and one that failed for a moment does not
    interval: 1m
    input_series:
      - { series: 'pca_gateway_notification_failing{instance="a",service="mailto"}', values: "1x6" }
      - { series: 'pca_gateway_notification_failing{instance="a",service="json"}', values: "1x2 0x3" }
    alert_rule_test:
      - alertname: PcaGatewayNotificationsFailing
        eval_time: 6m
        exp_alerts:
          - exp_labels: { instance: a, service: mailto, severity: critical }
            exp_annotations: { summary: a cannot notify mailto. `pca-gateway status` says why. }

  - name: alarms that no broker takes fire, and those on their way do not
    interval: 1m
    input_series:
      - { series: 'pca_gateway_outbox_alarms{instance="a"}', values: "2x11" }
      - { series: 'pca_gateway_outbox_alarms{instance="b"}', values: "2x4 0 2x5" }
    alert_rule_test:
      - alertname: PcaGatewayAlarmsUndelivered
        eval_time: 11m
        exp_alerts:
          - exp_labels: { instance: a, severity: critical }
            exp_annotations: { summary: Alarm events are waiting on a. Check its brokers. }

  - name: a new loss fires for a while, and an old one does not
    interval: 1m
    input_series:
      - { series: 'pca_gateway_losses_total{instance="a",cause="outbox_full"}', values: "0 0 1x20" }
      - { series: 'pca_gateway_losses_total{instance="a",cause="session_lost"}', values: "4x22" }
    alert_rule_test:
      - alertname: PcaGatewayDataLost
        eval_time: 3m
        exp_alerts:
          - exp_labels: { instance: a, cause: outbox_full, severity: warning }
            exp_annotations: { summary: a has lost data (outbox_full). Its log says what to do. }
      - { alertname: PcaGatewayDataLost, eval_time: 20m }
