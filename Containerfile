# sightd on Debian 13. docs/guide/containers.md describes the image.

ARG BASE=debian:13-slim
# `source` compiles sightd. `package` takes the one .deb in target/debian.
ARG SIGHTD_FROM=source

FROM $BASE AS build
WORKDIR /src
COPY . .
RUN bash -ec 'source deploy/setup.sh; set_up; cargo install --locked cargo-deb; cargo deb --locked --output /sightd.deb'

FROM scratch AS source
COPY --from=build /sightd.deb /

FROM scratch AS package
COPY target/debian/sightd_*.deb /

FROM $SIGHTD_FROM AS deb

FROM $BASE
# The user has a fixed number, so that volumes stay its own from one image to the next.
RUN --mount=type=bind,from=deb,target=/deb \
    export DEBIAN_FRONTEND=noninteractive && \
    apt-get update && \
    apt-get install --yes --no-install-recommends passwd && \
    groupadd --gid 9750 sightd && \
    useradd --uid 9750 --gid sightd --home-dir /var/lib/sightd --shell /usr/sbin/nologin sightd && \
    apt-get install --yes --no-install-recommends /deb/*.deb curl opencv-data && \
    apt-get clean && rm -rf /var/lib/apt/lists/*

# 12 runs on any driver from 535, and 13 on drivers from 580. `none` makes an image for the CPU back end.
ARG CUDA=12
COPY deploy/container/sightd.toml /etc/sightd/sightd.toml
RUN if [ "$CUDA" = none ]; then \
      sightd-install-libraries --cpu && sed -i 's/^backend = .*/backend = "cpu"/' /etc/sightd/sightd.toml; \
    else \
      sightd-install-libraries --cuda "$CUDA"; \
    fi && \
    chmod 644 /etc/sightd/sightd.toml

# `video` brings NVDEC and the optical flow engine, and `utility` brings NVML for the GPU's metrics.
ENV NVIDIA_VISIBLE_DEVICES=all \
    NVIDIA_DRIVER_CAPABILITIES=compute,video,utility
# GStreamer's plugin registry is on no volume, since one from a run without the GPU lacks NVDEC.
ENV CACHE_DIRECTORY=/var/cache/sightd \
    CUDA_CACHE_PATH=/var/cache/sightd/driver \
    HF_HOME=/var/cache/sightd/hub \
    GST_REGISTRY=/tmp/gstreamer.bin \
    GIO_USE_PROXY_RESOLVER=dummy \
    SIGHTD_HEALTH_URL=http://127.0.0.1:9751/healthz

USER 9750:9750
WORKDIR /var/lib/sightd
# Events and evidence; downloaded models and compiled kernels.
VOLUME ["/var/lib/sightd", "/var/cache/sightd"]
EXPOSE 9750 9751
# The first start may download a model before it opens the port.
HEALTHCHECK --interval=15s --timeout=5s --start-period=5m \
    CMD curl --fail --silent --show-error --noproxy '*' "$SIGHTD_HEALTH_URL"
ENTRYPOINT ["sightd"]
CMD ["run", "--config", "/etc/sightd/sightd.toml"]
