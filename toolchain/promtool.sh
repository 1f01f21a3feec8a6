#!/usr/bin/env bash
# Puts promtool in the folder given. conda-forge's Prometheus comes without it, so it is the one on
# the PATH, or else is unpacked from the system's apt repository, which takes no root.
set -euo pipefail
target=$1/promtool

[[ -x $target ]] && exit
if installed=$(command -v promtool); then
  ln -sf "$installed" "$target"
  exit
fi

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
mkdir -p lists/partial
apt=(apt-get -qq -o "Dir::State::lists=$scratch/lists" -o "Dir::Cache=$scratch"
  -o "APT::Sandbox::User=$(id -un)")
"${apt[@]}" update
# It has a package of its own in newer releases.
"${apt[@]}" download promtool 2>/dev/null || "${apt[@]}" download prometheus
dpkg-deb --extract ./*.deb .
install usr/bin/promtool "$target"
