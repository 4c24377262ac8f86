# For a machine without a GPU: docker compose -f compose.yaml -f compose.cpu.yaml up
services:
  sightd:
    build:
      args:
        CUDA: none
    deploy: !reset null
