"""Tables in and out. The service never imports this package."""
