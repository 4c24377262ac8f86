# sightd with Prometheus and Grafana. docs/guide/containers.md has the steps.
name: sightd

services:
  sightd:
    image: localhost/sightd
    pull_policy: build
    build:
      context: ../..
      dockerfile: Containerfile
      args:
        CUDA: ${SIGHTD_CUDA:-12}
        SIGHTD_FROM: ${SIGHTD_FROM:-source}
    environment:
      SIGHTD_TOKEN: ${SIGHTD_TOKEN:?set it in .env}
      CAMERA_PASSWORD:
      HF_TOKEN:
    ports:
      - 127.0.0.1:9750:9750
    volumes:
      - ./conf.d:/etc/sightd/conf.d:ro
      - state:/var/lib/sightd
      - models:/var/cache/sightd
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: all
              capabilities: [gpu, compute, video, utility]
    restart: unless-stopped
    stop_grace_period: 30s
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    ulimits:
      nofile: 65536
      # A core dump would hold the cameras' passwords.
      core: 0

  prometheus:
    image: prom/prometheus:v3.5.0
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ../monitoring/alerts.yml:/etc/prometheus/alerts.yml:ro
      - prometheus:/prometheus
    ports:
      - 127.0.0.1:9090:9090
    restart: unless-stopped

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?set it in .env}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/sightd.json
    volumes:
      - ./grafana/datasources.yml:/etc/grafana/provisioning/datasources/sightd.yml:ro
      - ./grafana/dashboards.yml:/etc/grafana/provisioning/dashboards/sightd.yml:ro
      - ../monitoring/grafana.json:/etc/grafana/dashboards/sightd.json:ro
      - grafana:/var/lib/grafana
    ports:
      - 127.0.0.1:3000:3000
    restart: unless-stopped

volumes:
  state:
  models:
  prometheus:
  grafana:
