# `docker compose up --build --wait` serves on http://127.0.0.1:8000. docs/deploy.md describes the profiles.
name: padserve

x-confined: &confined
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-replica: &replica
  <<: *confined
  build:
    context: .
    dockerfile: deploy/Dockerfile
  environment:
    PADSERVE_API_KEY: ${PADSERVE_API_KEY:-}
    PADSERVE_MAX_INFLIGHT_BYTES: 1GiB
  # 1.5 times the bytes in flight, and 512 MiB for the process.
  mem_limit: 2g
  tmpfs: [/tmp]
  # The drain takes up to 30 s.
  stop_grace_period: 35s
  restart: unless-stopped

services:
  padserve:
    <<: *replica
    image: padserve:local
    pull_policy: build
    deploy:
      replicas: 2

  nginx:
    <<: *confined
    image: nginx:1.28-alpine
    user: nginx
    entrypoint: [nginx, -e, stderr, -p, /tmp, -c, /etc/padserve/nginx.conf]
    volumes:
      - ./deploy/nginx:/etc/padserve:ro
      # On disk, since large bodies pass through files here.
      - /tmp
    ports: ["127.0.0.1:8000:8080"]
    depends_on:
      padserve:
        condition: service_healthy
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8080/health/ready"]
      interval: 5s
      timeout: 5s
    stop_grace_period: 35s
    restart: unless-stopped

  # On a port of its own: behind nginx, a request that names "opencl" could reach a replica that has none.
  padserve-gpu:
    <<: *replica
    profiles: [gpu]
    ports: ["127.0.0.1:8001:8000"]
    mem_limit: 4g
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: 1
              capabilities: [gpu, compute, utility]

  # One replica, since each makes batches of its own requests only.
  gateway:
    <<: *replica
    profiles: [gateway]
    command: [serve, --upstream, "http://triton:8001", --watch-models]
    ports: ["127.0.0.1:8002:8000"]
    volumes:
      - ./deploy/gateway/models:/opt/padserve/models:ro
    depends_on: [triton]

  triton:
    <<: *confined
    profiles: [gateway]
    build:
      context: .
      dockerfile: deploy/Dockerfile
      target: triton
    # On disk, since Triton runs a program from here and the model is downloaded here.
    volumes: [/tmp]
    # Triton hands tensors to its Python backend through shared memory.
    shm_size: 1g
    restart: unless-stopped

  prometheus:
    profiles: [metrics]
    image: prom/prometheus:v3.5.0
    volumes:
      - ./deploy/prometheus:/etc/prometheus:ro
    configs:
      - source: padserve-key
        target: /run/padserve-key
    ports: ["127.0.0.1:9090:9090"]
    restart: unless-stopped

  locust:
    <<: *confined
    profiles: [load]
    build:
      context: .
      dockerfile: deploy/Dockerfile
      target: load
    command: [--host, "http://nginx:8080", --users, "16", --run-time, 2m, Pipeline]
    environment:
      PADSERVE_API_KEY: ${PADSERVE_API_KEY:-}
    tmpfs: [/tmp]
    ports: ["127.0.0.1:8089:8089"]
    depends_on:
      nginx:
        condition: service_healthy

configs:
  # Prometheus reads no variables. A server without a key ignores the one that it is sent.
  padserve-key:
    content: ${PADSERVE_API_KEY:-none}
