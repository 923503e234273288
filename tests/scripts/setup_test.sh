#!/usr/bin/env bash
# How scripts/lib/environment.sh picks, fetches and checks an installer, with stand-ins for the installers and curl.
set -euo pipefail
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
checkout="$scratch/a checkout"
mkdir -p "$checkout/scripts" "$scratch/bin"
cp -r scripts/lib "$checkout/scripts/"
for tool in bash chmod cp dirname mkdir mv rm sha256sum uname; do ln -s "$(type -P "$tool")" "$scratch/bin/"; done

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
echo "the set-up script's checks passed"
