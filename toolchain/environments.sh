# shellcheck shell=bash
# Makes the pinned environments that ./dev runs in. Source it from the repository's root.

CACHE=${SIDEWARP_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/sidewarp}
MICROMAMBA_RELEASE=https://github.com/mamba-org/micromamba-releases/releases/download/2.9.0-0
MICROMAMBA_SHA256=366cd9cd8be14df1ab8ed50352a82111082a36686b2d389fdb79a92c3fafb3e3

say() { printf '==> %s\n' "$*" >&2; }
die() {
  printf 'dev: %s\n' "$*" >&2
  exit 1
}

# Prints the path of a conda-compatible installer, fetching micromamba if there is none.
find_installer() {
  local name own=$CACHE/bin/micromamba
  for name in micromamba mamba conda "$own"; do
    command -v "$name" && return
  done
  say "Fetching micromamba"
  mkdir -p "$CACHE/bin"
  local url=$MICROMAMBA_RELEASE/micromamba-linux-64
  if command -v curl >/dev/null; then
    curl --fail --location --progress-bar --output "$own.part" "$url"
  else
    wget --output-document "$own.part" "$url"
  fi || die "could not download $url; install micromamba, mamba or conda and try again"
  if [[ $(sha256sum <"$own.part") != "$MICROMAMBA_SHA256 "* ]]; then
    rm "$own.part"
    die "$url does not have the expected checksum"
  fi
  chmod +x "$own.part"
  mv "$own.part" "$own"
  echo "$own"
}

# Prints the prefix of the environment that toolchain/$1.txt describes, making it if need be.
# The prefix is named after the pins, so checkouts with different pins do not disturb each other.
environment() {
  local name=$1 prefix installer
  [[ $(uname -sm) == "Linux x86_64" ]] || die "the pinned toolchain is for Linux on x86-64"
  prefix=$CACHE/$name-$(cat "toolchain/$name"*.txt | sha256sum | cut -c1-12)
  mkdir -p "$CACHE"
  if [[ ! -e $prefix/.complete ]]; then
    (
      flock 9
      [[ -e $prefix/.complete ]] && exit
      installer=$(find_installer) || exit
      say "Making the $name environment in $prefix (once)"
      rm -rf "$prefix"
      "$installer" create --yes --prefix "$prefix" --override-channels --channel conda-forge \
        --file "toolchain/$name.txt" || exit
      if [[ -e toolchain/$name-pip.txt ]]; then
        "$prefix/bin/python" -m pip install --requirement "toolchain/$name-pip.txt" || exit
      fi
      if [[ -e toolchain/$name-pip-no-deps.txt ]]; then
        "$prefix/bin/python" -m pip install --no-deps \
          --requirement "toolchain/$name-pip-no-deps.txt" || exit
      fi
      # Programs that may need a newer glibc than the host's, and run on the environment's sysroot.
      if [[ -e toolchain/$name-pip-on-sysroot.txt ]]; then
        "$prefix/bin/python" -m pip install --no-deps --platform manylinux_2_38_x86_64 \
          --target "$prefix/on-sysroot" --requirement "toolchain/$name-pip-on-sysroot.txt" || exit
      fi
      touch "$prefix/.complete"
    ) 9>"$prefix.lock" >&2 || die "could not make the $name environment"
  fi
  echo "$prefix"
}

use_build_environment() {
  BUILD_PREFIX=$(environment build) || exit
  export PATH=$BUILD_PREFIX/bin:$PATH
  export CMAKE_PREFIX_PATH=$BUILD_PREFIX
  export CC=$BUILD_PREFIX/bin/x86_64-conda-linux-gnu-gcc
  export CXX=$BUILD_PREFIX/bin/x86_64-conda-linux-gnu-g++
  export CUDAHOSTCXX=$CXX CUDACXX=$BUILD_PREFIX/bin/nvcc
  export CMAKE_CXX_COMPILER_LAUNCHER=ccache CMAKE_CUDA_COMPILER_LAUNCHER=ccache
  # Relative paths in the hashes let every clone share one cache.
  export CCACHE_DIR=$CACHE/ccache CCACHE_BASEDIR=$PWD CCACHE_NOHASHDIR=1
}

use_python_environment() {
  PYTHON_PREFIX=$(environment python) || exit
  export PATH=$PYTHON_PREFIX/bin:$PATH
  export PYTHONPATH=$PWD/client/python/src
}

# It stays off the PATH, where its linker would hide the build environment's.
use_hip_compiler() {
  HIPCXX=$(environment clang)/bin/clang++ || exit
  export HIPCXX
}

use_lint_environment() {
  LINT_PREFIX=$(environment lint) || exit
  export PATH=$LINT_PREFIX/bin:$PATH
}
