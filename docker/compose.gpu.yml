# docker compose -f docker-compose.yml -f docker/compose.gpu.yml up --build
# Needs the NVIDIA Container Toolkit. Workers then take both queues.
services:
  worker:
    build:
      target: gpu
    command: [worker, --queues, "cpu,gpu", --alive-file, /tmp/alive]
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: 1
              capabilities: [gpu]
