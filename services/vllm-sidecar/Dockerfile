# `make images IMAGES=sidecar` builds scripts/runtime.Dockerfile, and then this.
ARG RUNTIME_IMAGE
FROM ${RUNTIME_IMAGE}
ENV MORTISE_LISTEN=[::]:50051
ENTRYPOINT ["mortise", "sidecar"]
