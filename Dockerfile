# Any Debian-based image with Rust 1.95 or later will do. It cross-compiles, so nothing is emulated.
ARG BUILDER=rust:1.95-bookworm

FROM --platform=$BUILDPLATFORM $BUILDER AS build
ARG TARGETARCH
WORKDIR /src
COPY . .
RUN deploy/build-static "$TARGETARCH" /out/bilgepump

# deploy/pack-image makes the same image for a release, and adds the licences and the labels that name its version.
FROM scratch
LABEL org.opencontainers.image.title=bilgepump org.opencontainers.image.licenses=Apache-2.0
COPY --from=build /out/bilgepump /usr/bin/bilgepump
ENV PATH=/usr/bin
ENTRYPOINT ["/usr/bin/bilgepump"]
CMD ["run"]
