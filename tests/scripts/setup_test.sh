#!/usr/bin/env bash
# How scripts/lib/environment.sh picks, fetches and checks an installer, how scripts/setup picks a CUDA, and what a build
# shows. The installers, curl and nvidia-smi are stand-ins.
set -euo pipefail
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
checkout="$scratch/a checkout"
mkdir -p "$checkout/scripts" "$scratch/bin"
cp -r scripts/lib scripts/setup "$checkout/scripts/"
cp --parents environment.yml packaging/environment-cuda.yml "$checkout/"
for tool in bash cat chmod cp dirname mkdir mv rm sed sha256sum uname; do ln -s "$(type -P "$tool")" "$scratch/bin/"; done

stand_in() {
  printf '#!%s\n%s\n' "$BASH" "$2" >"$scratch/bin/$1"
  chmod +x "$scratch/bin/$1"
}
in_checkout() {
  # shellcheck disable=SC2016 # expanded by the inner shell
  env -i PATH="$scratch/bin" bash -euc 'source "$0/scripts/lib/environment.sh"; "$@"' "$checkout" "$@" 2>&1 || true
}
expect() {
  [[ $1 == *"$2"* ]] && return
  echo "expected \"$2\" in: $1" >&2
  exit 1
}

echo first >"$checkout/packages.yml"
# shellcheck disable=SC2016
stand_in curl 'echo "fetching ${*: -1}" >&2; echo tampered >"${*: -2:1}"'
output=$(in_checkout ensure_environment env packages.yml)
expect "$output" "fetching https://github.com/mamba-org/micromamba-releases/releases/download/"
expect "$output" "does not have the expected checksum"
expect "[$(ls -A "$checkout/.deps")]" "[]"

checksum=$(echo tampered | sha256sum)
in_checkout download_verified url "${checksum%% *}" "$scratch/fetched" >/dev/null
test -x "$scratch/fetched"

for installer in conda mamba micromamba; do
  stand_in "$installer" "echo \"$installer \$1\"; mkdir -p \"\${*: -3:1}\""
  echo "$installer" >"$checkout/packages.yml"
  verb=$([[ $installer == micromamba ]] && echo create || echo env)
  expect "$(in_checkout ensure_environment env packages.yml)" $'\n'"$installer $verb"
  expect "[$(in_checkout ensure_environment env packages.yml)]" "[]"
done

# with_gpus DRIVER CARD...: each card is "CAPABILITY, NAME". A driver before 510 knows no compute_cap.
with_gpus() {
  printf '%s\n' "${@:2}" >"$scratch/cards"
  stand_in nvidia-smi "case \$1 in
    --query-gpu=driver_version) while read -r _; do echo $1; done <'$scratch/cards' ;;
    --query-gpu=compute_cap,name) ((${1%%.*} >= 510)) && cat '$scratch/cards' ;;
  esac"
}
# This installer shows what it was asked for and fails, which ends the script before the build.
# shellcheck disable=SC2016
stand_in micromamba 'echo "downloading for $CONDA_OVERRIDE_CUDA"; cat "${*: -1}"; exit 1'
set_up() { env -i PATH="$scratch/bin" bash "$checkout/scripts/setup" "$@" 2>&1 || true; }
expect_cuda() {
  local output
  output=$(set_up "${@:2}")
  for wanted in "downloading for $1" "libtorch=2.10.0=cuda${1/./}*" "cuda-nvcc=$1" "- yaml-cpp="; do expect "$output" "$wanted"; done
}
expect_refusal() {
  local output
  output=$(set_up --cuda)
  expect "$output" "$1"
  expect "${output/downloading/}" "$output"
}
expect_cuda 13.0 --cuda
expect_cuda 12.9 --cuda=12.9
with_gpus 580.65.06 "9.0, NVIDIA H100 80GB HBM3"
expect_cuda 13.0 --cuda
with_gpus 535.104.05 "6.1, Quadro P400" "8.0, NVIDIA A100-SXM4-80GB"
expect_cuda 12.9 --cuda
with_gpus 580.65.06 "7.5, Tesla T4"
expect_refusal "Tesla T4 has compute capability 7.5"
expect_cuda 13.0 --cuda=13.0
with_gpus 470.82.01 "8.0, NVIDIA A100-SXM4-80GB"
expect_refusal "of release 470, and prefopt needs 525"
with_gpus 570.86.10 "12.0, NVIDIA GeForce RTX 5090"
expect_refusal "of release 570, and prefopt needs 575"
# A job that only runs the build keeps the CUDA that was set up.
echo cuda >"$checkout/.deps/flavour"
echo 12.9 >"$checkout/.deps/cuda-version"
with_gpus 580.65.06 "9.0, NVIDIA H100 80GB HBM3"
expect_cuda 12.9

# shellcheck disable=SC2016 # expanded by the inner shell
shown_of() { printf '%s\n' "$@" | in_checkout eval 'source "$root/scripts/lib/build.sh"; show_progress'; }
expect "[$(shown_of "ninja: Entering directory" "@step 1/1 Re-checking the commit")]" "[]"
expect "[$(shown_of "@step 1/3 Building a.o" "@step 2/3 Building b.o" "b.cpp:1: error")]" \
  $'[prefopt: building; a first build takes some minutes\nb.cpp:1: error]'
expect "[$(shown_of "@step 0/1 Re-running CMake..." "-- Found it" "@step 1/1 Re-checking the commit")]" "[]"
expect "$(shown_of "@step 0/1 Re-running CMake..." "CMake Error")" "CMake Error"
echo "the set-up script's checks passed"
