# `make images IMAGES=operator` builds scripts/runtime.Dockerfile, and then this.
ARG RUNTIME_IMAGE
FROM ${RUNTIME_IMAGE}
ENTRYPOINT ["mortise", "operator"]
