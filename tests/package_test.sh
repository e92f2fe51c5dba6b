#!/usr/bin/env bash
# Installs the build, then uses it as a stranger would. Arguments: build folder, compiler, flags.
set -euo pipefail
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

cmake --install "$1" --prefix "$work/prefix"
"$work/prefix/bin/gpuwire" check examples/demo.yaml

# Each public header stands alone, and names nothing but the standard library and its siblings.
for header in "$work"/prefix/include/gpuwire/{,device/}*.h; do
  echo "#include <$header>" | "$2" -std=c++20 -fsyntax-only -I"$work/prefix/include" -x c++ -
done
if grep -rE '#include <.*[./]' "$work/prefix/include"; then exit 1; fi

cp -r examples "$work/source"
cmake -S "$work/source" -B "$work/build" -DCMAKE_PREFIX_PATH="$work/prefix" \
  -DCMAKE_CXX_COMPILER="$2" -DCMAKE_CXX_FLAGS="$3"
cmake --build "$work/build"
# The library's exception has to cross into the program.
if "$work/build/read_capture" examples/demo.yaml samples absent.pcap 2>"$work/said"; then exit 1; fi
grep 'cannot open absent.pcap' "$work/said"
