# shellcheck shell=bash
# Sourced by the shell tests that drive the binary. They run from the repository's root.

export PREFOPT_BINARY=${PREFOPT_BINARY:-$PWD/.deps/last-build/prefopt}
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export PREFOPT_CACHE=$scratch/cache HF_HUB_OFFLINE=1

skip() {
  echo "skipped: $*"
  exit 77
}
fail() {
  echo "FAILED: $*" >&2
  exit 1
}

# train FOLDER [KEY=VALUE...], with its log in FOLDER.log
train() { "$PREFOPT_BINARY" train configs/tiny.yaml "output.dir=$1" "${@:2}" >>"$1.log" 2>&1; }

# expect_text FILE TEXT
expect_text() { grep -qF -- "$2" "$1" || fail "no \"$2\" in $1: $(tail -n 20 "$1")"; }

# expect_same_run FOLDER FOLDER: the same weights and metrics, bit for bit, but for times and memory
expect_same_run() {
  cmp "$1/model/model.safetensors" "$2/model/model.safetensors" || fail "$1 and $2 have other weights"
  diff <(sed 's/,"memory.*//' "$1/metrics.jsonl") <(sed 's/,"memory.*//' "$2/metrics.jsonl") >/dev/null ||
    fail "$1 and $2 have other metrics"
}

# wait_until COMMAND...
wait_until() {
  local deadline=$((SECONDS + 120))
  until "$@"; do
    ((SECONDS < deadline)) || fail "gave up waiting for: $*"
    sleep 0.05
  done
}
