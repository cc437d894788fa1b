# Prefect with PostgreSQL, a Dask cluster and the flow runner. See docs/deployment.md.
name: pca-dist

x-service: &service
  image: pca-dist:0.1.0
  pull_policy: never
  init: true
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

# Dask runs any code that a client sends. Only holders of this certificate get in.
x-dask: &dask
  DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION: "True"
  DASK_DISTRIBUTED__COMM__TLS__CA_FILE: /certs/cert.pem
  DASK_DISTRIBUTED__COMM__TLS__SCHEDULER__CERT: /certs/cert.pem
  DASK_DISTRIBUTED__COMM__TLS__SCHEDULER__KEY: /certs/key.pem
  DASK_DISTRIBUTED__COMM__TLS__WORKER__CERT: /certs/cert.pem
  DASK_DISTRIBUTED__COMM__TLS__WORKER__KEY: /certs/key.pem
  DASK_DISTRIBUTED__COMM__TLS__CLIENT__CERT: /certs/cert.pem
  DASK_DISTRIBUTED__COMM__TLS__CLIENT__KEY: /certs/key.pem

# Passed on from the environment or from .env, if they are set.
x-s3: &s3
  AWS_ACCESS_KEY_ID:
  AWS_SECRET_ACCESS_KEY:
  AWS_ENDPOINT_URL:
  AWS_DEFAULT_REGION:

x-health: &health
  interval: 10s
  timeout: 5s
  retries: 6
  start_period: 2m

services:
  postgres:
    image: postgres:17-alpine
    restart: unless-stopped
    environment:
      POSTGRES_USER: prefect
      POSTGRES_DB: prefect
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in deploy/.env}
    volumes: ["postgres:/var/lib/postgresql/data"]
    networks: [database]
    healthcheck:
      <<: *health
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, prefect]

  # Builds the image, and makes the certificate on the first start.
  certificate:
    <<: *service
    build: {context: .., dockerfile: deploy/Dockerfile}
    pull_policy: build
    restart: "no"
    network_mode: none
    command:
      - sh
      - -c
      - >-
        test -s /certs/cert.pem || openssl req -x509 -newkey rsa:3072 -nodes -days 3650
        -subj /CN=pca-dist -addext keyUsage=critical,digitalSignature,keyCertSign
        -keyout /certs/key.pem -out /certs/cert.pem
    volumes: ["certs:/certs"]

  prefect:
    <<: *service
    command: [prefect, server, start, --host, 0.0.0.0, --port, "4200"]
    environment:
      PREFECT_SERVER_DATABASE_CONNECTION_URL: postgresql+asyncpg://prefect:${POSTGRES_PASSWORD}@postgres:5432/prefect
      PREFECT_SERVER_API_AUTH_STRING: admin:${PREFECT_PASSWORD:?set it in deploy/.env}
      PREFECT_SERVER_UI_API_URL: http://127.0.0.1:4200/api
    ports: ["127.0.0.1:4200:4200"]
    networks: [default, database]
    depends_on:
      postgres: {condition: service_healthy}
    healthcheck:
      <<: *health
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:4200/api/health')"]

  scheduler:
    <<: *service
    command: [dask, scheduler, --protocol, tls, --host, 0.0.0.0, --port, "8786", --no-dashboard, --dashboard-address, "127.0.0.1:8787"]
    environment: *dask
    volumes: ["certs:/certs:ro"]
    depends_on:
      certificate: {condition: service_completed_successfully}
    healthcheck:
      <<: *health
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8787/health')"]

  worker:
    <<: *service
    command: [dask, worker, "tls://scheduler:8786", --nthreads, "${WORKER_THREADS:-2}", --memory-limit, "${WORKER_MEMORY:-4GiB}", --no-dashboard, --dashboard-address, "127.0.0.1:8788"]
    environment:
      <<: [*dask, *s3]
    volumes: &work ["certs:/certs:ro", "${DATA_FOLDER:-./data}:/data", "../configs:/configs:ro"]
    deploy:
      replicas: ${WORKERS:-2}
    depends_on:
      scheduler: {condition: service_healthy}
    healthcheck:
      <<: *health
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8788/health')"]

  runner:
    <<: *service
    command: [pca-dist, serve, /configs/nightly.yaml]
    environment:
      <<: [*dask, *s3]
      PREFECT_API_URL: http://prefect:4200/api
      PREFECT_API_AUTH_STRING: admin:${PREFECT_PASSWORD}
      PREFECT_RUNNER_SERVER_ENABLE: "true"
      PREFECT_RUNNER_SERVER_HOST: 127.0.0.1
      PREFECT_RUNNER_SERVER_PORT: "8080"
    volumes: *work
    depends_on:
      prefect: {condition: service_healthy}
      worker: {condition: service_healthy}
    healthcheck:
      <<: *health
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8080/health')"]

networks:
  database: {internal: true}

volumes:
  postgres:
  certs:
