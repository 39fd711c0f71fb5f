#!/bin/sh
# Packs what `make build` left into dist/nilgate-VERSION-SYSTEM.tar.gz, and the module into the image dist/module-image.
set -eu
cd "$(dirname "$0")/.."

checksum() { openssl dgst -sha256 -r "$@"; }

name=$(dist/nilgate --version | tr ' ' -)-$(rustc --print host-tuple)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
folder=$work/$name

mkdir -p "$folder/envoy"
cp dist/nilgate dist/nilgate.wasm CHANGELOG.md LICENSE README.md "$folder"
cp -R docs "$folder"
# The Docker files need the sources, so they stay in the repository.
tar -C envoy --exclude Dockerfile --exclude docker-compose.yaml --exclude container -c . | tar -C "$folder/envoy" -x
rm -rf dist/module-image
.ci/image.sh dist/nilgate.wasm dist/module-image
cp -R dist/module-image "$folder"
dist/nilgate schema >"$folder/policy.schema.json"
(cd "$folder" && find . -type f | sort | while read -r file; do checksum "$file"; done) >"$work/SHA256SUMS"
mv "$work/SHA256SUMS" "$folder"

tar -C "$work" -czf "dist/$name.tar.gz" "$name"
(cd dist && checksum "$name.tar.gz" >"$name.tar.gz.sha256")
echo "dist/$name.tar.gz"
