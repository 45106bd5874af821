#!/usr/bin/env bash
# Runs GCC with a precompiled header that cannot hide a missing include, for check_downstream, which
# sets `gcc` in a copy of this file.
#
# NAME.cc includes NAME.h first. So if NAME.h reaches one of the slow headers below, including that
# header ahead of it declares nothing more. The headers that NAME.h includes are each checked by a
# source of their own.
set -euo pipefail
: "${gcc:?}"

arguments=("$@") flags=() source=
while (($#)); do
  case $1 in
    -c) source=${2:-} && shift ;;
    -o | -MF) shift ;;
    -MD | -frandom-seed=*) ;;
    *) flags+=("$1") ;;
  esac
  shift || break
done

# check_downstream's sources in headers/ include one header and do nothing else.
first=${source%.cc}.h
[[ $source != headers/* ]] || first=$source
[[ -f $first ]] && reached=$("$gcc" "${flags[@]}" -M -x c++ "$first" 2>/dev/null) || reached=

for slow in torch/nn/module.h ATen/core/ivalue.h ATen/core/Tensor.h absl/status/statusor.h; do
  [[ $reached == */$slow* ]] || continue
  # GCC takes a precompiled header only with the options that made it. They go beside Bazel's
  # execution root.
  folder=../precompiled/$(printf '%s\n' "${flags[@]}" | grep -E '^-([DUOfm]|std)' | sort | sha256sum | cut -c1-12)
  prefix=$folder/${slow##*/}
  mkdir -p "$folder"
  (
    flock 9
    [[ ! -e $prefix.gch ]] || exit 0
    echo "#include <$slow>" >"$prefix"
    "$gcc" "${flags[@]}" -x c++-header "$prefix" -o "$prefix.gch"
  ) 9>"$prefix.lock"
  exec "$gcc" -include "$prefix" -Werror=invalid-pch "${arguments[@]}"
done
exec "$gcc" "${arguments[@]}"
