# From the repository's root: docker build -f docker/Dockerfile --target TARGET .
# The targets are api, cpu-worker and worker (for cards; x86-64 only).

FROM python:3.12-slim-bookworm AS base
ENV PATH=/opt/ttbench/bin:$PATH TTBENCH_DATA=/var/lib/ttbench
RUN useradd --uid 10001 --create-home --home-dir /var/lib/ttbench ttbench
WORKDIR /var/lib/ttbench
ENTRYPOINT ["ttbench"]

FROM base AS server-packages
COPY . /source
RUN python -m venv /opt/ttbench \
    && /opt/ttbench/bin/pip install --no-cache-dir -c /source/constraints.txt "/source[server]"

# Only an executor compiles, and the compiler is the largest package.
FROM server-packages AS api-packages
RUN pip uninstall --yes numba llvmlite

FROM server-packages AS tenstorrent-packages
RUN pip install --no-cache-dir -c /source/constraints.txt "/source[tenstorrent]"

FROM base AS api
COPY --from=api-packages /opt/ttbench /opt/ttbench
USER 10001
EXPOSE 8000
CMD ["api", "--host", "0.0.0.0"]

# The sandbox of users' commands. Debian keeps no old versions to pin.
FROM base AS worker-base
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends bubblewrap libseccomp2 \
    && rm -rf /var/lib/apt/lists/*

FROM worker-base AS cpu-worker
COPY --from=server-packages /opt/ttbench /opt/ttbench
USER 10001
CMD ["worker", "--device", "cpu"]

FROM worker-base AS worker
# ttnn links to libatomic, and SFPI to the other libraries.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends libatomic1 libisl23 libmpc3 \
    && rm -rf /var/lib/apt/lists/*
COPY --from=tenstorrent-packages /opt/ttbench /opt/ttbench
RUN ttbench doctor --fix
USER 10001
CMD ["worker", "--device", "tt:all"]
