# NVIDIA's Triton image with the node backend added. This file has not been run: its steps are tested without Docker.
#
#   docker build -t triton-node node_modules/@x/triton-backend
#   docker run --rm -p 8000-8002:8000-8002 -v "$PWD/models:/models" triton-node tritonserver --model-repository=/models
ARG TRITON_VERSION=24.10

FROM node:22-bookworm-slim AS backend
ARG XINFER_VERSION=latest
WORKDIR /build
RUN npm install "@x/cli@$XINFER_VERSION" && npx xinfer backend install /backends --with-node

FROM nvcr.io/nvidia/tritonserver:${TRITON_VERSION}-py3
COPY --from=backend /backends/node /opt/tritonserver/backends/node
