#!/bin/sh
# Installs the command from its packaged crate and from a git URL, and the Python package from its wheel and from that URL, and uses
# each in an empty folder. It takes four release builds, so CI leaves it out. `sh tests/install.sh python` makes only the last two.
set -eu
checkout=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
export CARGO_TARGET_DIR="$checkout/target"

cd "$work"
python3 -m pip wheel --quiet --no-deps --wheel-dir wheels "$checkout"
for source in wheels/discoc-*.whl "git+file://$checkout"; do
    python3 -m venv --clear environment
    environment/bin/pip install --quiet "$source" xarray sympy scipy torch jax
    DISCOC_CACHE="$PWD/cache" environment/bin/python - <"$checkout/python/tests/installed.py"
    environment/bin/discoc doctor
done
[ "${1:-}" = python ] && exit

cargo package --quiet --no-verify --manifest-path "$checkout/Cargo.toml"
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
