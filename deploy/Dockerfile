# From the repository's root:
#
#     docker build -f deploy/Dockerfile -t rankwatch .
#     docker build -f deploy/Dockerfile -t rankwatch-mpi --target mpi .
#
# BASE may be any Debian or Ubuntu image. The sources for CUPTI and NVTX are built only where it has
# the CUDA toolkit.
ARG BASE=docker.io/library/debian:bookworm-slim

FROM ${BASE} AS build
RUN apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
        gcc libc6-dev cmake ninja-build pkg-config dpkg-dev file \
        libopenmpi-dev libzmq3-dev libprotobuf-c-dev protobuf-c-compiler libzstd-dev libxxhash-dev \
        libyajl-dev zlib1g-dev libncurses-dev libsqlite3-dev libmicrohttpd-dev libinih-dev
COPY . /source
RUN cmake -S /source -B /build -G Ninja -DCMAKE_BUILD_TYPE=Release \
    && cmake --build /build \
    && cpack --config /build/CPackConfig.cmake -G DEB -B /package

FROM ${BASE} AS installed
COPY --from=build /package/*.deb /tmp/
# The user's number is fixed, as volumes outlive images.
RUN groupadd --gid 7470 rankwatch \
    && useradd --uid 7470 --gid 7470 --create-home --shell /bin/sh rankwatch \
    && install -d -o rankwatch -g rankwatch -m 750 /var/lib/rankwatch \
    && apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends /tmp/*.deb \
    && rm -rf /tmp/*.deb /var/lib/apt/lists/*

# The launcher and the workers of kubernetes/mpijob.yaml. Build your own job's image on it.
FROM installed AS mpi
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
        openmpi-bin openssh-client openssh-server \
    && rm -rf /etc/ssh/ssh_host_* /var/lib/apt/lists/*
COPY --from=build /build/examples/train_mlp /usr/local/bin/
USER 7470:7470
WORKDIR /home/rankwatch

FROM installed AS coordinator
USER 7470:7470
ENV RANKWATCH_STATE=/var/lib/rankwatch
VOLUME /var/lib/rankwatch
EXPOSE 7470 7471
ENTRYPOINT ["rankwatch"]
CMD ["serve"]
