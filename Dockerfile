# Any Debian-based image with Rust 1.95 or later will do. It cross-compiles, so nothing is emulated.
ARG BUILDER=rust:1.95-bookworm

FROM --platform=$BUILDPLATFORM $BUILDER AS build
ARG TARGETARCH
WORKDIR /src
COPY . .
RUN deploy/build-static "$TARGETARCH" /out/bilgepump

FROM scratch
COPY --from=build /out/bilgepump /usr/bin/bilgepump
ENV PATH=/usr/bin
ENTRYPOINT ["/usr/bin/bilgepump"]
CMD ["run"]
