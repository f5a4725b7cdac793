ARG BASE=python:3.13.11-slim-trixie

FROM ${BASE} AS build
WORKDIR /src
RUN python -m venv --without-pip /opt/pca-gateway
COPY pyproject.toml requirements.lock README.md LICENSE ./
COPY gateway gateway
# Every dependency has a wheel for amd64 and arm64, so the image needs no compiler.
RUN python -m pip --python /opt/pca-gateway/bin/python install --no-cache-dir --only-binary :all: -c requirements.lock .

FROM ${BASE}
RUN useradd --uid 9883 --user-group --home-dir /data gateway \
    && install -d -o gateway -g gateway /data /data/state /data/models
COPY --from=build /opt/pca-gateway /opt/pca-gateway
COPY --chown=gateway:gateway models/example /data/models/example
ENV PATH=/opt/pca-gateway/bin:$PATH PCA_GATEWAY_HTTP=0.0.0.0:9883
USER 9883:9883
WORKDIR /data
EXPOSE 9883
HEALTHCHECK --interval=15s --timeout=10s --start-period=30s \
    CMD ["python", "-S", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1:9883'); c.request('GET', '/readyz'); raise SystemExit(c.getresponse().status != 200)"]
ENTRYPOINT ["pca-gateway"]
CMD ["run"]
