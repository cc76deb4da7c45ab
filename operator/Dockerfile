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
COPY pyproject.toml .
RUN install-in-image.sh dependencies operator

FROM ${BASE_IMAGE}
COPY --from=dependencies /opt/mortise /opt/mortise
COPY --from=package /package /opt/mortise
ENV PATH=/opt/mortise/bin:$PATH HOME=/tmp USER=mortise PYTHONUNBUFFERED=1
USER 65532:65532
ENTRYPOINT ["mortise", "operator"]
