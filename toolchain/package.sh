#!/usr/bin/env bash
# package.sh BUILD DIST TOOLCHAIN-PREFIX
# Makes a tarball of the programs with the toolchain's libraries that they load. It runs from any
# folder, on any x86-64 Linux with glibc 2.28 or later.
set -euo pipefail
build=$1 dist=$2 prefix=$3

name=sidewarp-$("$build/bin/sidewarp-server" --version)-linux-x86_64
stage=$(mktemp -d)
trap 'rm -r "$stage"' EXIT
root=$stage/$name
mkdir -p "$root/bin" "$root/lib" "$dist"

cp "$build/bin/sidewarp-server" "$build/bin/sidewarp" "$root/bin"
ldd "$root"/bin/* | awk -v prefix="$prefix/" 'index($3, prefix) == 1 { print $1, $3 }' | sort -u |
  while read -r library path; do cp --dereference "$path" "$root/lib/$library"; done
"$prefix/bin/x86_64-conda-linux-gnu-strip" --strip-unneeded "$root"/bin/* "$root"/lib/*
# The loader expands $ORIGIN, not the shell.
# shellcheck disable=SC2016
"$prefix/bin/patchelf" --set-rpath '$ORIGIN/../lib' "$root"/bin/* "$root"/lib/*
tar --create --gzip --file "$dist/$name.tar.gz" --directory "$stage" "$name"
