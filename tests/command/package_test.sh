#!/usr/bin/env bash
# Installs the build, then uses it as a stranger would. Arguments: build folder, compiler, flags.
set -euo pipefail
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

cmake --install "$1" --prefix "$work/prefix"
"$work/prefix/bin/gpuwire" check examples/demo.yaml

# After setcap, the loader follows only absolute paths.
DESTDIR=$work/staged cmake --install "$1" --component runtime
folder=$(readelf --dynamic "$(find "$work/staged" -type f -name gpuwire)" | grep -oP 'PATH.*:\K/[^]]*')
[[ -n $(compgen -G "$work/staged$folder/libgpuwire.so*") ]]

# Each public header stands alone, and names nothing but the standard library and its siblings.
for header in "$work"/prefix/include/gpuwire/{,device/}*.h; do
  echo "#include <$header>" | "$2" -std=c++20 -fsyntax-only -I"$work/prefix/include" -x c++ -
done
if grep -rE '#include <.*[./]' "$work/prefix/include" | grep -vE '<(sched|std...|string)\.h>'; then
  exit 1
fi

# The installed plug-ins are found by name, and the template builds and runs.
quickly=(--seconds 0.05 --warmup-seconds 0)
"$work/prefix/bin/gpuwire" bench plugin cpu "${quickly[@]}" 2>&1 | grep "$work/prefix/"
cmake -S "$work/prefix/share/gpuwire/plugin-template" -B "$work/mine" \
  -DCMAKE_PREFIX_PATH="$work/prefix"
cmake --build "$work/mine"
count_longer_than() {
  "$work/prefix/bin/gpuwire" bench plugin "$work/mine/mine.so" --workload longer-than \
    --param "bytes=$1" "${quickly[@]}" | awk '$1 == "total" { print $3 }'
}
[[ $(count_longer_than 1023) -gt 0 && $(count_longer_than 1024) == 0 ]]

# pkg-config is enough to build a program.
read -r -a flags <<<"$3 $(PKG_CONFIG_PATH=$(dirname "$(find "$work/prefix" -name gpuwire.pc)") \
  pkg-config --cflags --libs gpuwire)"
"$2" -std=c++20 examples/read_capture.cpp "${flags[@]}" -o "$work/by_pkg_config"

# Completion offers commands, flags and a flag's choices, and otherwise leaves files to the shell.
complete_last() {
  COMP_WORDS=(gpuwire "$@") COMP_CWORD=$# COMPREPLY=()
  _gpuwire || true
  echo "${COMPREPLY[*]}"
}
eval "$("$work/prefix/bin/gpuwire" completion)"
[[ $(complete_last ben) == bench && $(complete_last bench kv --local --lay) == --layers ]]
[[ $(complete_last bench xfer --backend t) == tcp && -z $(complete_last run '') ]]

cp -r examples "$work/source"
cmake -S "$work/source" -B "$work/build" -DCMAKE_PREFIX_PATH="$work/prefix" \
  -DCMAKE_CXX_COMPILER="$2" -DCMAKE_CXX_FLAGS="$3"
cmake --build "$work/build"
[[ $("$work/build/live_changes" | grep -c '^flow 409[678] got its packet') == 3 ]]
port=$((20000 + $$ % 10000))
"$work/build/push_blocks" initiator $port &
"$work/build/push_blocks" target $port | grep 'three blocks: 12288 bytes arrived'
wait $!
# The library's exception has to cross into the program.
if "$work/build/read_capture" examples/demo.yaml samples absent.pcap 2>"$work/said"; then exit 1; fi
grep 'cannot open absent.pcap' "$work/said"
