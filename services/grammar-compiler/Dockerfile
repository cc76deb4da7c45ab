# `make images IMAGES=compiler` builds scripts/runtime.Dockerfile, and then this.
ARG RUNTIME_IMAGE
FROM ${RUNTIME_IMAGE}
ENV MORTISE_LISTEN=[::]:50052
ENTRYPOINT ["mortise", "compiler"]
