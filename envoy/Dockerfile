# nilgate and Envoy in one image. From the top of the repository:
#   docker build -f envoy/Dockerfile -t nilgate .
# Other targets: `prebuilt` takes dist/nilgate and compiles nothing; `module` is the .wasm alone, for Kubernetes.
ARG BASE_IMAGE=debian:bookworm-slim
ARG ENVOY_IMAGE=envoyproxy/envoy:v1.40.2
ARG RUST_IMAGE=rust:1.95-bookworm

FROM ${ENVOY_IMAGE} AS envoy

FROM ${BASE_IMAGE} AS runtime
COPY --from=envoy /usr/local/bin/envoy /usr/local/bin/
# For rediss://
COPY --from=envoy /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY envoy/container/ /usr/local/bin/
RUN install -d -o 10001 -g 10001 -m 700 /var/lib/nilgate
USER 10001:10001
ENTRYPOINT ["nilgate"]
CMD ["--help"]

FROM runtime AS prebuilt
# Docker's older builder runs this stage for every target, so it must pass when there is no binary.
COPY envoy/container/probe dist/nilgat[e] /usr/local/bin/

FROM ${RUST_IMAGE} AS build
RUN test -d "$(rustc --print target-libdir --target wasm32-unknown-unknown)" || rustup target add wasm32-unknown-unknown
WORKDIR /source
COPY . .
RUN cargo install --locked --path . --root /out && /out/bin/nilgate wasm /out/plugin.wasm

FROM scratch AS module
COPY --from=build /out/plugin.wasm /

FROM runtime AS source
COPY --from=build /out/bin/nilgate /usr/local/bin/
