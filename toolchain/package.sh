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
"$(dirname "${BASH_SOURCE[0]}")/copy_libraries.sh" "$prefix" "$root/lib" "$root"/bin/*
"$prefix/bin/x86_64-conda-linux-gnu-strip" --strip-unneeded "$root"/bin/* "$root"/lib/*
# The loader expands $ORIGIN, not the shell.
# shellcheck disable=SC2016
"$prefix/bin/patchelf" --set-rpath '$ORIGIN/../lib' "$root"/bin/* "$root"/lib/*
# Whoever made it, and with whatever umask, any user can run it.
tar --create --gzip --file "$dist/$name.tar.gz" --owner 0 --group 0 --mode u=rwX,go=rX \
  --directory "$stage" "$name"
