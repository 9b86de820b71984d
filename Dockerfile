# Both have to be of one Debian release, as the program is linked against its C library.
ARG BUILD_IMAGE=rust:1.95-bookworm
ARG BASE_IMAGE=debian:bookworm-slim

FROM ${BUILD_IMAGE} AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked

# scripts/kubelet-image makes the tests' image from the PACKAGES, PATH and ENTRYPOINT lines below.
FROM ${BASE_IMAGE}
ARG PACKAGES="bash coreutils mount util-linux xfsprogs gfs2-utils lvm2 lvm2-lockd nvme-cli kmod rsync openssh-client ca-certificates moosefs-master moosefs-chunkserver moosefs-client nftables"
# nvme-cli makes up a host identity when it is installed, which every node would then share.
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends ${PACKAGES} \
    && rm -rf /var/lib/apt/lists/* /etc/nvme/hostnqn /etc/nvme/hostid
COPY --from=build /src/target/release/warren /usr/local/bin/warren
ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
ENTRYPOINT ["warren"]
