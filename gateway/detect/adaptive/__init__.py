"""The default method: checks on each channel's residual, against limits that each device learns."""
