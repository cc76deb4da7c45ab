# Mortise with the dependencies of one extra, on which the Dockerfile of each service in pure Python builds.
# The base needs Python 3.11 or later with venv.
ARG BASE_IMAGE=docker.io/library/python:3.12-slim

FROM ${BASE_IMAGE} AS installer
ARG INDEX_FLAGS=""
COPY scripts/install-in-image.sh /installer/step
COPY scripts/versions.sh /installer/
RUN /installer/step installer

# Buildah 1.28 mounts a stage without its last step, if that step was cached.
FROM installer AS tools

FROM installer AS package
ARG INDEX_FLAGS=""
COPY . /source
RUN MORTISE_NATIVE=skip /installer/step package
# Declared this late so that the services share the steps above.
ARG EXTRA
RUN /installer/step requirements $EXTRA

FROM ${BASE_IMAGE}
ARG INDEX_FLAGS=""
COPY --from=package /locked /opt/mortise/
RUN --mount=type=bind,from=tools,source=/installer,target=/installer /installer/step dependencies
COPY --from=package /package /opt/mortise
ENV PATH=/opt/mortise/bin:$PATH HOME=/tmp USER=mortise PYTHONUNBUFFERED=1
USER 65532:65532
