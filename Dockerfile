ARG BASE=docker.io/library/python:3.13-slim

FROM ${BASE} AS build
# For a mirror or a directory of wheels, where the public index is out of reach.
ARG PIP_INDEX_URL="" PIP_NO_INDEX="" PIP_FIND_LINKS=""
ENV PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_NO_CACHE_DIR=1 PIP_ONLY_BINARY=:all:
WORKDIR /src
COPY requirements/build.txt requirements/runtime.txt ./
RUN python3 -m venv /opt/build && python3 -m venv --without-pip /opt/shim \
 && /opt/build/bin/pip install --require-hashes -r build.txt \
 && /opt/build/bin/pip --python /opt/shim/bin/python install --no-compile --require-hashes -r runtime.txt
COPY pyproject.toml README.md ./
COPY shim shim
# The root is read-only, so bytecode that is not made now is made again at every start.
RUN /opt/build/bin/pip wheel --no-deps --no-build-isolation --wheel-dir dist . \
 && /opt/build/bin/pip --python /opt/shim/bin/python install --no-compile --no-deps dist/*.whl \
 && /opt/shim/bin/python -m compileall -q -j 0 --invalidation-mode unchecked-hash /opt/shim/lib

FROM ${BASE}
# Python's own images ship the standard library without bytecode.
RUN python3 -c "import compileall, re, sysconfig; compileall.compile_dir(sysconfig.get_path('stdlib'), quiet=2, rx=re.compile('/(test|tests|idlelib|site-packages)/'))"
COPY --from=build /opt/shim /opt/shim
ARG VERSION REVISION SOURCE
LABEL org.opencontainers.image.title="podresources-shim" \
      org.opencontainers.image.description="Serves the kubelet's podresources API, corrected." \
      org.opencontainers.image.version="${VERSION}" \
      org.opencontainers.image.revision="${REVISION}" \
      org.opencontainers.image.source="${SOURCE}"
ENV PATH=/opt/shim/bin:/usr/local/bin:/usr/bin:/bin LANG=C.UTF-8
ENTRYPOINT ["podresources-shim"]
CMD ["serve"]
