# ttbench on one host. docs/deploying.md says how to start it.
name: ttbench

x-settings: &settings
  TTBENCH_DATABASE_URL: postgresql://ttbench:${POSTGRES_PASSWORD:?set it in docker/.env}@postgres:5432/ttbench
  TTBENCH_BROKER_URL: redis://:${REDIS_PASSWORD:?set it in docker/.env}@redis:6379/0
  # Devices are named after it, and a container's own host name changes.
  TTBENCH_HOST_NAME: ${TTBENCH_HOST_NAME:?set it in docker/.env}

x-service: &service
  env_file:
    - {path: .env, required: false} # for any other TTBENCH_ setting
  environment: *settings
  init: true
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  depends_on:
    migrate: {condition: service_completed_successfully}
    redis: {condition: service_started}

x-worker: &worker
  <<: *service
  # A case gets 30 s to end, and then a card's executor gets 75 s to close.
  stop_grace_period: 150s
  volumes:
    - kernel-cache:/var/lib/ttbench

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    command: [postgres, -c, max_connections=200]
    shm_size: 256m
    environment:
      POSTGRES_USER: ttbench
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in docker/.env}
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      # Over TCP: the server that initialises a new database listens only on a socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, ttbench]
      interval: 5s
      start_period: 60s

  redis:
    image: redis:7
    restart: unless-stopped
    command: [redis-server, --save, "", --requirepass, "${REDIS_PASSWORD:?set it in docker/.env}"]

  migrate:
    <<: *service
    build: &api-image {context: .., dockerfile: docker/Dockerfile, target: api}
    command: [db, upgrade]
    restart: "no"
    depends_on:
      postgres: {condition: service_healthy}

  api:
    <<: *service
    build: *api-image
    command: [api, --host, 0.0.0.0, --port, "8000"]
    ports:
      - ${API_ADDRESS:-127.0.0.1:8000}:8000
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - import urllib.request as web; web.urlopen("http://127.0.0.1:8000/readyz")
      interval: 15s
      start_period: 30s

  cpu-worker:
    <<: *worker
    build: {context: .., dockerfile: docker/Dockerfile, target: cpu-worker}
    command: [worker, --device, "${CPU_DEVICE:-cpu}"]

  card-worker:
    <<: *worker
    profiles: [cards]
    build: {context: .., dockerfile: docker/Dockerfile, target: worker}
    command: [worker, --device, "tt:all"]
    devices:
      - /dev/tenstorrent:/dev/tenstorrent
    volumes:
      - kernel-cache:/var/lib/ttbench
      - /dev/hugepages-1G:/dev/hugepages-1G
      - /dev/shm:/dev/shm # the chips' locks, which programs outside the container must see
    cap_add: [SYS_NICE] # else seccomp denies putting huge pages on a card's NUMA node
    ulimits:
      memlock: -1

volumes:
  database:
  kernel-cache:
