#!/bin/sh
# Usage: image.sh MODULE FOLDER
# Packs the module as an OCI image, in the layout that crane, oras and skopeo push.
set -eu
module=$1 folder=$2

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$folder/blobs/sha256"

digest() { openssl dgst -sha256 -r "$1" | cut -d ' ' -f 1; }

# Usage: blob KIND FILE. Stores the file, and prints its descriptor.
blob() {
    cp "$2" "$folder/blobs/sha256/$(digest "$2")"
    printf '{"mediaType":"application/vnd.oci.image.%s","digest":"sha256:%s","size":%d}' "$1" "$(digest "$2")" "$(wc -c <"$2")"
}

# Both gateways look for this name. With no owner and no date, one module always gives one digest.
install -m 644 "$module" "$work/plugin.wasm"
tar -C "$work" --owner=0 --group=0 --numeric-owner --mtime=@0 -cf "$work/layer.tar" plugin.wasm
gzip -9 -n -k "$work/layer.tar"
# The module runs anywhere, but both gateways ask for this platform.
printf '{"architecture":"amd64","os":"linux","config":{},"rootfs":{"type":"layers","diff_ids":["sha256:%s"]}}' \
    "$(digest "$work/layer.tar")" >"$work/config"
printf '{"schemaVersion":2,"mediaType":"application/vnd.oci.image.manifest.v1+json","config":%s,"layers":[%s]}' \
    "$(blob config.v1+json "$work/config")" "$(blob layer.v1.tar+gzip "$work/layer.tar.gz")" >"$work/manifest"
printf '{"schemaVersion":2,"manifests":[%s]}\n' "$(blob manifest.v1+json "$work/manifest")" >"$folder/index.json"
echo '{"imageLayoutVersion":"1.0.0"}' >"$folder/oci-layout"
