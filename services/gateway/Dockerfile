# `make images IMAGES=gateway` builds scripts/runtime.Dockerfile, and then this.
ARG RUNTIME_IMAGE
FROM ${RUNTIME_IMAGE}
ENV MORTISE_HOST=0.0.0.0
ENTRYPOINT ["mortise", "gateway"]
