# shellcheck shell=bash
# Where the per-user cache is, and how to create a conda-forge environment in it. For sourcing.

cache=$(realpath -m "${BATON_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/baton}")

micromamba_release=${BATON_MICROMAMBA_URL:-https://github.com/mamba-org/micromamba-releases/releases/download/2.9.0-0/micromamba-linux-64}

fail() {
  echo "baton: $*" >&2
  exit 1
}

# Holds the cache until this process ends. The kernel drops the lock when its holder dies.
lock_cache() {
  [[ $(uname -sm) == "Linux x86_64" ]] ||
    fail "the pinned toolchain is for Linux on x86-64, and this is $(uname -sm)"
  # Bazel and the linker split or expand their flags at these, which shows only at the first link.
  [[ $cache != *[[:space:]\"\'\\\$,:]* ]] ||
    fail "cannot build with a space or any of \"'\\\$,: in $cache; set BATON_CACHE to another folder"
  mkdir -p "$cache/envs" || fail "cannot write to $cache; set BATON_CACHE to another folder"
  exec 9>"$cache/install.lock"
  if ! flock --nonblock 9; then
    echo "baton: waiting for another install into $cache" >&2
    flock 9
  fi
}

fetch_micromamba() {
  local target=$1 published actual
  command -v curl >/dev/null || fail "install curl, or put micromamba, mamba or conda on PATH"
  echo "baton: fetching $micromamba_release" >&2
  mkdir -p "$(dirname "$target")"
  curl --fail --location --progress-bar --output "$target.part" "$micromamba_release" ||
    fail "could not fetch micromamba; put micromamba, mamba or conda on PATH"
  published=$(curl --fail --location --silent --show-error "$micromamba_release.sha256") ||
    fail "could not fetch micromamba's checksum"
  actual=$(sha256sum <"$target.part" | cut -c1-64)
  if [[ ${published:0:64} != "$actual" ]]; then
    rm -f "$target.part"
    fail "micromamba's checksum is $actual, but ${published:0:64} was published"
  fi
  chmod +x "$target.part"
  mv "$target.part" "$target"
}

# Passes on a line of its input every few seconds, and says when there is none.
show_progress() {
  local line shown=$SECONDS
  while read -r -t 15 line || { (($? > 128)) && line="still working"; }; do
    if [[ -n $line ]] && ((SECONDS - shown >= 2)); then
      printf '  [%d s] %.90s\n' "$SECONDS" "$line"
      shown=$SECONDS
    fi
  done
}

# conda_create PREFIX SPEC...; needs pipefail, and lock_cache first.
conda_create() {
  local prefix=$1 log=$cache/install.log tool
  shift
  tool=$(command -v micromamba || command -v mamba || command -v conda) || {
    tool=$cache/bin/micromamba
    [[ -x $tool ]] || fetch_micromamba "$tool"
  }
  # The override lets the CUDA libraries install on a machine that only compiles against them.
  MAMBA_ROOT_PREFIX=$cache/mamba CONDA_PKGS_DIRS=$cache/mamba/pkgs CONDA_OVERRIDE_CUDA=13.0 \
    "$tool" create --yes --prefix "$prefix" --override-channels --channel conda-forge "$@" 2>&1 |
    tee "$log" | show_progress || {
    tail -n 30 "$log"
    echo "baton: the whole output is in $log"
    return 1
  }
}
