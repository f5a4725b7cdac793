"""`python -m gateway` is the same as `pca-gateway`."""

from gateway.cli.main import main

main()
