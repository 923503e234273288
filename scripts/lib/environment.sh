# shellcheck shell=bash
# Sourced by the scripts: makes conda environments under .deps/, with whatever installer the machine has.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd -P)
deps=$root/.deps
say() { echo "prefopt: $*" >&2; }
die() {
  say "$@"
  exit 1
}

# download_verified URL SHA256 FILE
download_verified() {
  local url=$1 expected=$2 file=$3
  if command -v curl >/dev/null; then
    curl --fail --silent --show-error --location --retry 3 --connect-timeout 30 --output "$file.partial" "$url"
  else
    wget --quiet --timeout 30 --tries 3 --output-document "$file.partial" "$url"
  fi || die "cannot download $url; install micromamba, mamba or conda, and run this again"
  if [[ $(sha256sum <"$file.partial") != "$expected  -" ]]; then
    rm -f "$file.partial"
    die "$url does not have the expected checksum, and was discarded"
  fi
  chmod +x "$file.partial"
  mv "$file.partial" "$file"
}

# Sets `installer`.
find_installer() {
  local candidate
  for candidate in micromamba "${MAMBA_EXE:-}" mamba conda "${CONDA_EXE:-}" "$deps/micromamba"; do
    installer=$(type -P "$candidate") && return
  done
  local release=2.9.0-0 platform checksum
  case $(uname -m) in
    x86_64) platform=linux-64 checksum=366cd9cd8be14df1ab8ed50352a82111082a36686b2d389fdb79a92c3fafb3e3 ;;
    aarch64) platform=linux-aarch64 checksum=9f93b974adcb4d166996af969b6cd371287d1a3e52733704727884d9b74cb7a7 ;;
    *) die "install micromamba, mamba or conda, and run this again" ;;
  esac
  say "downloading micromamba $release"
  installer=$deps/micromamba
  download_verified "https://github.com/mamba-org/micromamba-releases/releases/download/$release/micromamba-$platform" \
    "$checksum" "$installer"
}

# ensure_environment NAME FILE: makes .deps/NAME from one of the checkout's environment files.
ensure_environment() { ensure_environment_at "$deps/$1" "$root/$2"; }

# ensure_environment_at FOLDER FILE: makes it, unless it was made from the same file. Sets `environment_changed`.
ensure_environment_at() {
  local prefix=$1 file=$2 wanted
  wanted="$prefix $(sha256sum <"$file")" # An environment holds its own path, so a moved one is stale too.
  environment_changed=false
  [[ -f $prefix/.made-from && $(<"$prefix/.made-from") == "$wanted" ]] && return
  [[ $(uname -s) == Linux ]] || die "only Linux is supported; on Windows, use WSL"
  mkdir -p "$deps"
  find_installer
  say "installing the packages of ${file##*/} into ${prefix#"$root"/}"
  rm -rf "$prefix"
  case ${installer##*/} in
    micromamba)
      MAMBA_ROOT_PREFIX=${MAMBA_ROOT_PREFIX:-$deps/mamba} "$installer" create --yes --quiet --prefix "$prefix" --file "$file"
      ;;
    *) CONDA_ALWAYS_YES=true MAMBA_ALWAYS_YES=true "$installer" env create --quiet --prefix "$prefix" --file "$file" ;;
  esac >&2 || die "${installer##*/} could not install ${file##*/}; check the network, and run this again"
  echo "$wanted" >"$prefix/.made-from"
  # shellcheck disable=SC2034 # read by the scripts that source this
  environment_changed=true
}

# Two scripts started at once, as by a job array, must not install or build over each other.
lock_checkout() {
  mkdir -p "$deps"
  exec 9>"$deps/lock"
  if command -v flock >/dev/null; then flock 9 || true; fi
}

# A file that includes LibTorch takes up to 1.5 GB to compile.
count_jobs() {
  echo "${CMAKE_BUILD_PARALLEL_LEVEL:-$(awk -v cores="$(env -u OMP_NUM_THREADS nproc)" \
    '/^MemAvailable/ { fit = int($2 / 1500000); print (fit < 1 ? 1 : fit < cores ? fit : cores) }' /proc/meminfo)}"
}

# ensure_requirements PREFIX FILE: installs a requirements file into that environment, unless it has the same one.
ensure_requirements() {
  cmp -s "$2" "$1/.requirements" && return
  say "installing the Python packages of ${2#"$root"/} into ${1#"$root"/}"
  PYTHONNOUSERSITE=1 "$1/bin/python" -m pip install --quiet --root-user-action=ignore --requirement "$2" >&2
  cp "$2" "$1/.requirements"
}
