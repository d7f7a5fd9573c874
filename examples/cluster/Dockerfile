# dfrun for CPUs. NOT RUN: no container engine has built this yet. From the source's root:
#
#   docker build -f examples/cluster/Dockerfile -t dfrun:0.1.0 .
FROM debian:12-slim AS build
RUN apt-get update && apt-get install -y --no-install-recommends make
COPY . /source
RUN make -C /source deb BUILD=/build

FROM debian:12-slim
COPY --from=build /build/dfrun_*.deb /tmp/
RUN apt-get update && apt-get install -y --no-install-recommends /tmp/dfrun_*.deb \
    && rm -rf /tmp/dfrun_*.deb /var/lib/apt/lists/*
# With no shell between, SIGTERM reaches dfrun.
ENTRYPOINT ["dfrun"]
