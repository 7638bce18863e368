#!/bin/sh
# Puts node.sh in the place of each Node in a runner's `externals`, which is the one argument.
# A second run changes nothing but the scripts' version.
set -eu
scripts=$(cd "$(dirname "$0")" && pwd)
cd "$1"
umask 022

mkdir -p stablehand/run
cp "$scripts/preload.js" stablehand/preload.new
mv -f stablehand/preload.new stablehand/preload.js
for node in node*/bin/node; do
    [ -f "$node" ] || continue
    cp "$scripts/node.sh" "$node.new"
    chmod 755 "$node.new"
    [ -e "$node.real" ] || mv "$node" "$node.real"
    mv -f "$node.new" "$node"
done
