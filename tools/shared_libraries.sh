# shellcheck shell=bash
# Copies programs into a folder with the shared libraries that they need. For sourcing, after conda.sh.
#
# The caller sets `stage`, the folder, and `patchelf`, and may change the next three variables.
# shellcheck disable=SC2154

# These belong to the machine: the C library and the GPU's driver.
left_out='^(ld-linux.*|lib(c|m|dl|rt|pthread|util|resolv|cuda|nvidia-ml))\.so'

# The libraries' folder within the stage.
lib=lib
# What follows that folder in a program's run path, with its leading colon.
more_run_path=

# The name in `lib` of each file that has been copied.
declare -A copied_as

# Prints patterns for the libraries that library $1 opens while it runs, which its header omits.
opened_by() {
  case $1 in
    libmkl_core.*) echo 'libmkl_def.so.* libmkl_mc3.so.* libmkl_avx*.so.* libmkl_vml_*.so.*' ;;
    libtorch_cuda.so) echo 'libtorch_cuda_linalg.so libcaffe2_nvrtc.so libnvrtc*.so.*' ;;
    libcudnn.*) echo 'libcudnn_*.so.*' ;;
  esac
}

# Copies library $1, once whatever its names: two copies of OpenMP would both be loaded.
add_library() {
  local name=${1##*/} file pattern patterns opened
  [[ ! -e $stage/$lib/$name ]] || return 0
  file=$(realpath "$1")
  if [[ -n ${copied_as[$file]:-} ]]; then
    ln -s "${copied_as[$file]}" "$stage/$lib/$name"
  else
    copied_as[$file]=$name
    copy_binary "$file" "$stage/$lib/$name"
    # shellcheck disable=SC2016  # $ORIGIN is for the loader.
    [[ $("$patchelf" --print-rpath "$file") =~ ^(\$ORIGIN/?\.?(:|$))+ ]] ||
      "$patchelf" --force-rpath --set-rpath '$ORIGIN' "$stage/$lib/$name"
  fi
  add_needed "$file"
  read -r -a patterns <<<"$(opened_by "$name")"
  for pattern in "${patterns[@]}"; do
    while read -r opened; do add_library "$opened"; done < <(find "${1%/*}" -maxdepth 1 -name "$pattern")
  done
}

# Copies $1 to $2, without its symbols if the caller has set `strip` to that program.
copy_binary() {
  install -D -m 755 "$1" "$2"
  [[ -z ${strip:-} ]] || "$strip" --strip-unneeded "$2"
}

# Copies what $1 links, from `folders`.
add_needed() {
  local name folder
  for name in $("$patchelf" --print-needed "$1"); do
    [[ ! $name =~ $left_out && ! -e $stage/$lib/$name ]] || continue
    for folder in "${folders[@]}" ""; do
      [[ -n $folder ]] || fail "cannot find $name, which $1 needs"
      [[ ! -e $folder/$name ]] || break
    done
    add_library "$folder/$name"
  done
}

# Copies program $1 to $2, which is a path of two parts within the stage, such as bin/train.
add_program() {
  local folders
  mapfile -t folders < <(ldd "$1" | sed -n -E 's#.* => (/.*)/[^/]* \(0x.*#\1#p' | awk '!seen[$0]++')
  add_needed "$1"
  copy_binary "$1" "$stage/$2"
  "$patchelf" --force-rpath --set-rpath "\$ORIGIN/../$lib$more_run_path" "$stage/$2"
}
