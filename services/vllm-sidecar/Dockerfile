# Built from the repository's root by scripts/images.sh. The base needs Python 3.11 or later with venv.
ARG BASE_IMAGE=docker.io/library/python:3.12-slim

FROM ${BASE_IMAGE} AS installer
ARG INDEX_FLAGS=""
COPY scripts/install-in-image.sh /installer/step
RUN /installer/step installer

# Buildah 1.28 mounts a stage without its last step, if that step was cached.
FROM installer AS tools

FROM installer AS package
ARG INDEX_FLAGS=""
COPY . /source
RUN MORTISE_NATIVE=skip /installer/step package
RUN /installer/step requirements sidecar

FROM ${BASE_IMAGE}
ARG INDEX_FLAGS=""
COPY --from=package /requirements.txt /opt/mortise/
RUN --mount=type=bind,from=tools,source=/installer,target=/installer /installer/step dependencies
COPY --from=package /package /opt/mortise
ENV PATH=/opt/mortise/bin:$PATH HOME=/tmp USER=mortise PYTHONUNBUFFERED=1 MORTISE_LISTEN=[::]:50051
USER 65532:65532
ENTRYPOINT ["mortise", "sidecar"]
