# From the repository's root: docker build -f deploy/Dockerfile -t streamer .
ARG BASE=docker.io/library/python:3.11-slim-bookworm
FROM $BASE AS base
# Left alone, Numba compiles for the build machine's processor, whose instructions others may lack.
ARG CPU=generic
ENV NUMBA_CPU_NAME=$CPU \
    NUMBA_CPU_FEATURES="" \
    PATH=/opt/streamer/bin:$PATH

FROM base AS build
ARG EXTRAS=serve
ARG PACKAGES=""
COPY . /src
# As a variable, the constraints also hold for what builds the wheel.
RUN python3 -m venv /opt/streamer \
 && PIP_CONSTRAINT=/src/constraints.txt pip install --no-cache-dir "/src[$EXTRAS]" $PACKAGES
# The kernels go into the installation, where any user can read them.
RUN streamer compile && chmod -R a+rX /opt/streamer

FROM base
# The link takes the default state_dir to where this user may write.
RUN useradd --uid 10001 --user-group --create-home --home-dir /var/lib/streamer streamer \
 && mkdir /etc/streamer && ln -s /var/lib/streamer /etc/streamer/state
COPY --from=build /opt/streamer /opt/streamer
USER 10001:10001
# Mount streamer.toml here, and every command finds it.
WORKDIR /etc/streamer
EXPOSE 8080 9464
ENTRYPOINT ["streamer"]
CMD ["run"]
