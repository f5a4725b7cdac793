# Who is told when a gateway is down or in trouble. Fill in the receiver below: until then, nobody is.
# After a change: docker compose restart alertmanager

route:
  receiver: operator
  group_by: [alertname, instance] # a fault on many devices is one message
  group_wait: 30s
  group_interval: 5m
  repeat_interval: 4h
  routes:
    - matchers: [severity = advisory]
      receiver: nobody
    # If the gateway's own `notify` tells you of faults, take the # off these two lines, or you hear of each twice.
    # - matchers: ['alertname =~ "PcaGateway(SensorFault|DeviceSilent|AlarmsOmitted)"']
    #   receiver: nobody

receivers:
  - name: operator
    # Take the # off one of these, or both, and put in your own addresses.
    # webhook_configs:
    #   - url: https://hooks.plant.example/pca-gateway
    # email_configs:
    #   - to: ann@plant.example
    #     from: alertmanager@plant.example
    #     smarthost: mail.plant.example:587
    #     auth_username: alertmanager
    #     auth_password: PASSWORD
    #     send_resolved: true

  - name: nobody
