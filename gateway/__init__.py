"""An MQTT gateway that forwards PCA scores and raises sensor alarms. See `gateway.api` for Python use."""
