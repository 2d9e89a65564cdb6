# From the repository's root: docker build -f deploy/Dockerfile -t streamer .
FROM python:3.11-slim-bookworm AS base
# Numba files each kernel under the processor that it was compiled for. Left alone, that is the build
# machine's, and every other kind would compile again at each start.
ARG CPU=generic
ENV NUMBA_CPU_NAME=$CPU \
    NUMBA_CPU_FEATURES="" \
    NUMBA_CACHE_DIR=/tmp/kernels \
    PATH=/opt/streamer/bin:$PATH

FROM base AS build
ARG EXTRAS=serve
COPY . /src
RUN python -m venv /opt/streamer \
 && pip install --no-cache-dir --constraint /src/constraints.txt "/src[$EXTRAS]"
RUN NUMBA_CACHE_DIR=/opt/streamer/kernels streamer compile \
 && install -m 755 /src/deploy/entrypoint.sh /opt/streamer/bin/entrypoint \
 && chmod -R a+rX /opt/streamer

FROM base
# The link takes the default state_dir to where this user may write.
RUN useradd --uid 10001 --user-group --create-home --home-dir /var/lib/streamer streamer \
 && mkdir /etc/streamer && ln -s /var/lib/streamer /etc/streamer/state
COPY --from=build /opt/streamer /opt/streamer
USER 10001:10001
# Mount streamer.toml here, and every command finds it.
WORKDIR /etc/streamer
EXPOSE 8080 9464
ENTRYPOINT ["/opt/streamer/bin/entrypoint"]
CMD ["run"]
