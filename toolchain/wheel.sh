#!/usr/bin/env bash
# wheel.sh DIST
# Makes the Python client's wheel.
set -euo pipefail
client=$(dirname "${BASH_SOURCE[0]}")/../client/python

# From a copy, since setuptools packs whatever an earlier build left in the source folder.
stage=$(mktemp -d)
trap 'rm -r "$stage"' EXIT
tar --create --directory "$client" --exclude ./build --exclude '*.egg-info' . |
  tar --extract --directory "$stage"
python -m pip wheel --quiet --no-deps --wheel-dir "$1" "$stage"
