version: "3.8"
name: shop
x-common: &common
  image: testbed/busybox
  restart: unless-stopped
  networks: [back]
  env_file: [common.env]
  stop_grace_period: 1s
  security_opt: [no-new-privileges:true]
services:
  main:
    depends_on:
      init: {condition: service_completed_successfully}
      web: {condition: service_healthy}
    networks:
      back:
      front: {aliases: [me]}
    volumes:
      - data:/data
      - type: tmpfs
        target: /scratch
        tmpfs: {size: 10m, mode: 01777}
    environment:
      - TEST_DIR=${TEST_DIR}
    deploy:
      resources:
        limits: {cpus: "${CPUS}", memory: "${MEMORY}"}
        reservations: {memory: 16M}
  init:
    <<: *common
    restart: "no"
    command: sh -c 'echo "$$WORD" > /data/index.html; echo logged > /l/x'
    volumes: ["data:/data", "${HOST_AGENT_LOGS_PATH}:/l"]
  web:
    <<: *common
    command: [httpd, -f, -p, "80", -h, /data]
    expose: [80]
    ports: [8080:80]
    cpus: 0.5
    labels: [plain]
    ulimits: {nofile: {soft: 1024, hard: 2048}}
    configs: [{source: c, target: /c, mode: 0440}]
    volumes: ["data:/data:ro,z", /anon]
    depends_on: [init]
    healthcheck:
      test: ["CMD-SHELL", "wget -qO- localhost || exit 1"]
      interval: 300ms
      retries: ${R:-30}
  limited:
    <<: *common
    command: sleep 600
    cpus: 0.5
    deploy: {resources: {limits: {cpus: "0.5"}}}
  mounting:
    <<: *common
    command: sleep 600
    deploy: {resources: {limits: {memory: 64M}}}
    volumes: ["./conf:/etc/made/here/conf", "./dir:/a/b"]
configs:
  c: {content: hi}
volumes:
  data: {driver: local}
networks:
  back: {driver: bridge, internal: true}
  front:
