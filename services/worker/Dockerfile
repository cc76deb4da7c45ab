# Built from the repository's root by scripts/images.sh. The base needs Python 3.11 or later with venv.
ARG BASE_IMAGE=docker.io/library/python:3.12-slim

FROM ${BASE_IMAGE} AS installer
ARG INDEX_FLAGS=""
WORKDIR /source
COPY scripts/install-in-image.sh /usr/local/bin/
RUN install-in-image.sh installer

FROM installer AS package
ARG INDEX_FLAGS=""
COPY . .
RUN install-in-image.sh package

FROM installer AS dependencies
ARG INDEX_FLAGS=""
# `cpu`, or a CUDA version such as `cu130`. Empty takes the torch of the package index, which is a CUDA build.
ARG TORCH_BACKEND=cpu
COPY pyproject.toml .
RUN install-in-image.sh dependencies worker ${TORCH_BACKEND:+--torch-backend=$TORCH_BACKEND}

FROM ${BASE_IMAGE}
COPY --from=dependencies /opt/mortise /opt/mortise
COPY --from=package /package /opt/mortise
# Some platforms, such as GKE, mount the GPU driver at /usr/local/nvidia.
ENV PATH=/opt/mortise/bin:$PATH HOME=/tmp USER=mortise PYTHONUNBUFFERED=1 \
    MORTISE_LISTEN=[::]:50051 HF_HOME=/tmp/huggingface LD_LIBRARY_PATH=/usr/local/nvidia/lib64
USER 65532:65532
ENTRYPOINT ["mortise", "worker"]
