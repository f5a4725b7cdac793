"""`pca-gateway demo`: a broker, simulated devices and the real gateway in one process."""
