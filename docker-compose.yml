# PostgreSQL, the service and one worker. docs/service/operations.md says how to make the three secrets.
name: opgauge

services:
  postgres:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_USER: opgauge
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it to a long random text}
    volumes: ["database:/var/lib/postgresql/data"]
    networks: [database]
    healthcheck:
      # By TCP, since the server that sets a new database up listens on its socket alone.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, opgauge]
      interval: 5s
      retries: 12

  service:
    build: &image
      context: .
      args: # here, since `up --build` forgets what an earlier `build` was given
        PIP_EXTRA_INDEX_URL: ${PIP_EXTRA_INDEX_URL:-}
    restart: unless-stopped
    command: [serve, --host, 0.0.0.0, --port, "8000", --data, /data, --no-worker]
    environment:
      OPGAUGE_DATABASE_URL: postgresql://opgauge@postgres/opgauge
      PGPASSWORD: ${POSTGRES_PASSWORD:?set it to a long random text} # outside the URL it needs no escaping
      OPGAUGE_TOKEN: ${OPGAUGE_TOKEN:?set it to a long random text}
      OPGAUGE_WORKER_TOKEN: ${OPGAUGE_WORKER_TOKEN:?set it to a long random text}
      OPGAUGE_PUBLIC_URL: ${OPGAUGE_PUBLIC_URL:-}
      OPGAUGE_LOG_FORMAT: json
    ports: ["${OPGAUGE_LISTEN:-127.0.0.1:8000}:8000"]
    volumes: ["data:/data"]
    networks: [database, default]
    depends_on:
      postgres: {condition: service_healthy}
    stop_grace_period: 30s
    healthcheck:
      test: [CMD, python, -c, "import httpx; httpx.get('http://127.0.0.1:8000/healthz', trust_env=False).raise_for_status()"]
      interval: 10s
      start_period: 60s

  # It runs the repositories' code, so it is not on the database's network.
  worker:
    build: *image
    restart: unless-stopped
    init: true
    user: root # jobs run as another user, who then cannot read the token
    command: [worker, --url, "http://service:8000", --name, compose, --label, docker, --user, opgauge, --pulse, /run/pulse]
    environment:
      OPGAUGE_TOKEN: ${OPGAUGE_WORKER_TOKEN:?set it to a long random text}
      OPGAUGE_LOG_FORMAT: json
    volumes: ["cache:/cache"]
    depends_on:
      service: {condition: service_healthy}
    stop_grace_period: 30s
    healthcheck:
      test: [CMD-SHELL, "find /run/pulse -mmin -2 | grep -q ."]
      interval: 30s
      start_period: 60s

networks:
  database: {internal: true}

volumes:
  database:
  data:
  cache:
