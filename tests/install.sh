#!/bin/sh
# Installs discoc from its packaged crate and from a git URL, and uses each in an empty folder. It takes two release builds, so CI leaves it out.
set -eu
checkout=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
export CARGO_TARGET_DIR="$checkout/target"

cargo package --quiet --no-verify --manifest-path "$checkout/Cargo.toml"
cd "$work"
tar xf "$CARGO_TARGET_DIR"/package/discoc-*.crate
cargo install --quiet --locked --path discoc-* --root from-crate
rm -r discoc-*
cargo install --quiet --locked --git "file://$checkout" --root from-git

for root in from-crate from-git; do
    mkdir "$root/empty"
    (
        cd "$root/empty"
        export DISCOC_CACHE="$PWD/cache"
        ../bin/discoc simulate burgers --out data.hdf5
        ../bin/discoc new flux
        ../bin/discoc train flux.disco data.hdf5 --steps 300 --out run
        ../bin/discoc predict run data.hdf5 --steps 4 --out next.hdf5
        ../bin/discoc discover run data.hdf5 --out operator.safetensors
        ../bin/discoc export operator.safetensors --out exported
        make --silent -C exported test
    )
done
