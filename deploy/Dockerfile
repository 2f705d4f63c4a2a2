# From the repository's root: docker build -f deploy/Dockerfile -t stream-canopy .
FROM python:3.13-slim AS build
WORKDIR /source
COPY pyproject.toml README.md LICENSE ./
COPY stream_canopy stream_canopy
RUN python -m venv /opt/stream-canopy && /opt/stream-canopy/bin/pip install --no-cache-dir .

FROM python:3.13-slim
COPY --from=build /opt/stream-canopy /opt/stream-canopy
RUN useradd --system --uid 10001 canopy && install -d -o canopy /var/cache/stream-canopy
# Compiled kernels depend on the CPU, so they are cached at the first run and not in the image. With a
# read-only root and no volume here, they are compiled at each start.
ENV PATH=/opt/stream-canopy/bin:$PATH NUMBA_CACHE_DIR=/var/cache/stream-canopy
VOLUME /var/cache/stream-canopy
USER 10001
ENTRYPOINT ["stream-canopy"]
CMD ["run"]
