#!/usr/bin/env bash
# copy_libraries.sh PREFIX FOLDER FILE...
# Copies into FOLDER those libraries of the environment PREFIX that the files load.
set -euo pipefail
prefix=$1 folder=$2
shift 2

ldd "$@" | awk -v prefix="$prefix/" 'index($3, prefix) == 1 && !seen[$1]++ { print $1, $3 }' |
  while read -r library path; do cp --dereference "$path" "$folder/$library"; done
