# One image for the server, the workers and the attackers. From the top of a clone:
#   docker build -f docker/Dockerfile -t byzwire:local .
ARG BASE_IMAGE=python:3.11-slim

FROM ${BASE_IMAGE} AS build
# Such as "[torch]".
ARG EXTRAS=
COPY . /source
WORKDIR /source
# With wheels in docker/wheels, nothing is downloaded, and byzwire's own wheel is used if it is among them.
RUN set -e; \
    if ls docker/wheels/*.whl >/dev/null 2>&1; then export PIP_NO_INDEX=1 PIP_FIND_LINKS=/source/docker/wheels; \
    else export PIP_CONSTRAINT=/source/constraints.txt; fi; \
    package=$(ls docker/wheels/byzwire-*.whl 2>/dev/null || echo .); \
    python3 -m venv /opt/byzwire; \
    /opt/byzwire/bin/pip install -q --no-cache-dir "${package}${EXTRAS}"; \
    /opt/byzwire/bin/pip uninstall -q -y pip; \
    find /opt/byzwire -type d -name tests -prune -exec rm -r {} +

FROM ${BASE_IMAGE}
COPY --from=build /opt/byzwire /opt/byzwire
# A new volume takes the owner of the folder that it is mounted on.
RUN useradd --uid 10001 --user-group --home-dir /tmp --no-create-home byzwire \
    && install -d -o byzwire -g byzwire /kernels /keys /runs /state
ENV PATH=/opt/byzwire/bin:$PATH HOME=/tmp NUMBA_CACHE_DIR=/tmp/kernels PYTHONUNBUFFERED=1
USER 10001:10001
WORKDIR /runs
ENTRYPOINT ["python", "-P", "-m", "byzwire.cli.container"]
CMD ["--help"]
