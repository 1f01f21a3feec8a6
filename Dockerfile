# docker build --target cpu|cuda|rocm --tag sidewarp:0.1.0-TARGET .
# The targets have the same programs, with every backend. See docs/deployment.md.

# Debian or Ubuntu for x86-64, with glibc 2.28 or later.
ARG BASE=docker.io/library/debian:12-slim
# `source` compiles the programs. `tarball` takes those that `./dev package` has left in dist/.
ARG PROGRAMS=source

FROM ${BASE} AS tools
RUN apt-get update && apt-get install --yes --no-install-recommends ca-certificates curl
WORKDIR /src
COPY toolchain/ toolchain/

FROM tools AS source
# In a layer of its own, which a change to the code does not outdate.
RUN bash -c 'source toolchain/environments.sh && environment build && environment clang'
COPY . .
RUN ./dev build --all \
 && bash -c 'source toolchain/environments.sh && toolchain/package.sh build /dist "$(environment build)"'

FROM ${BASE} AS tarball
COPY dist/sidewarp-*-linux-x86_64.tar.gz /dist/

FROM ${PROGRAMS} AS unpacked
RUN set -- /dist/*.tar.gz \
 && if [ $# != 1 ]; then echo "dist/ must hold one tarball, not these: $*" >&2; exit 1; fi \
 && mkdir /opt/sidewarp \
 && tar --extract --file "$1" --directory /opt/sidewarp --strip-components 1

# Of ROCm, only the HIP runtime and what it loads.
FROM tools AS hip-runtime
RUN mkdir -p /opt/rocm/lib \
 && bash -c 'source toolchain/environments.sh && rocm=$(environment rocm) \
      && cp --dereference "$rocm/lib/libamdhip64.so.6" /opt/rocm/lib \
      && toolchain/copy_libraries.sh "$rocm" /opt/rocm/lib "$rocm/lib/libamdhip64.so.6"'

FROM ${BASE} AS runtime
# A new Docker volume at /data takes this owner.
RUN install --directory --owner 65532 --group 65532 /data
COPY --from=unpacked /opt/sidewarp /opt/sidewarp
ENV PATH=/opt/sidewarp/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin \
    SIDEWARP_LISTEN=0.0.0.0:7410 \
    SIDEWARP_METRICS=0.0.0.0:7411
USER 65532:65532
EXPOSE 7410 7411
ENTRYPOINT ["sidewarp-server"]

# CUDA's runtime is linked in. The host mounts the driver: GKE does so under /usr/local/nvidia.
FROM runtime AS cuda
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    NVIDIA_REQUIRE_CUDA="cuda>=13.0" \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64

FROM runtime AS rocm
COPY --from=hip-runtime /opt/rocm /opt/rocm

FROM runtime AS cpu
