# Built from the repository's root by scripts/images.sh. The base needs Python 3.11 or later with venv,
# and g++ or apt-get, for the CPU kernels.
ARG BASE_IMAGE=docker.io/library/python:3.12-slim
# `cpu`, or a CUDA version such as `cu130`. Empty takes the torch of the package index, which is a CUDA build.
ARG TORCH_BACKEND=cpu

FROM ${BASE_IMAGE} AS installer
ARG INDEX_FLAGS=""
COPY scripts/install-in-image.sh /installer/step
COPY scripts/versions.sh /installer/
RUN /installer/step installer

# Buildah 1.28 mounts a stage without its last step, if that step was cached.
FROM installer AS tools

FROM installer AS package
ARG INDEX_FLAGS=""
RUN command -v g++ || { apt-get update -qq && apt-get install -qq --no-install-recommends g++ >/dev/null; }
COPY . /source
RUN MORTISE_NATIVE=require /installer/step package
RUN /installer/step requirements worker

FROM ${BASE_IMAGE}
ARG INDEX_FLAGS=""
ARG TORCH_BACKEND
COPY --from=package /locked /opt/mortise/
RUN --mount=type=bind,from=tools,source=/installer,target=/installer \
    /installer/step dependencies ${TORCH_BACKEND:+--torch-backend=$TORCH_BACKEND}
# Triton, which comes with a CUDA torch, compiles the launchers of its kernels at run time.
RUN ! ls -d /opt/mortise/lib/*/site-packages/triton 2>/dev/null || command -v gcc || { apt-get update -qq && \
    apt-get install -qq --no-install-recommends gcc libc6-dev >/dev/null && rm -rf /var/lib/apt/lists/*; }
COPY --from=package /package /opt/mortise
# Some platforms, such as GKE, mount the GPU driver at /usr/local/nvidia.
ENV PATH=/opt/mortise/bin:$PATH HOME=/tmp USER=mortise PYTHONUNBUFFERED=1 \
    MORTISE_LISTEN=[::]:50051 HF_HOME=/tmp/huggingface LD_LIBRARY_PATH=/usr/local/nvidia/lib64
USER 65532:65532
ENTRYPOINT ["mortise", "worker"]
