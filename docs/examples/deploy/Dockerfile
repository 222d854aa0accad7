# From the repository's root: docker build -f docs/examples/deploy/Dockerfile -t tcc:0.1.0 .
FROM python:3.13-slim AS build
WORKDIR /source
COPY pyproject.toml setup.cfg README.md ./
COPY tcc tcc
COPY coordinator coordinator
COPY participants_template participants_template
RUN python -m venv /opt/venv && /opt/venv/bin/pip install --no-cache-dir '.[postgres,mysql,redis,amqp,otel]'

FROM python:3.13-slim
RUN useradd --uid 10001 --user-group tcc
COPY --from=build /opt/venv /opt/venv
ENV PATH=/opt/venv/bin:$PATH PYTHONUNBUFFERED=1
# This user cannot write here. So without TCC_DATABASE the server stops, and keeps no store that ends with the container.
WORKDIR /
USER 10001:10001
EXPOSE 8470
HEALTHCHECK --interval=10s --start-period=60s CMD ["python", "-c", "import http.client; c = http.client.HTTPConnection('127.0.0.1', 8470, timeout=5); c.request('GET', '/readyz'); raise SystemExit(c.getresponse().status != 200)"]
ENTRYPOINT ["tcc"]
CMD ["serve", "--host", "0.0.0.0"]
