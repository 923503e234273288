#!/usr/bin/env bash
# scripts/install, from a stand-in for a checkout that is then deleted. It needs the packages' cache or a network.
set -euo pipefail
# shellcheck source=tests/scripts/lib/checks.sh
source tests/scripts/lib/checks.sh
[[ $PREFOPT_BINARY -ef .deps/last-build/prefopt && $(<.deps/flavour) == cpu ]] || skip "this is not scripts/setup's CPU build"

# Beside the packages' cache, so that their files are linked and not copied.
place=$(mktemp -d "$PWD/.deps/install test.XXXXXX")
trap 'rm -rf "$scratch" "$place"' EXIT
checkout=$place/checkout prefix="$place/my prefix"
mkdir -p "$checkout/.deps" "$prefix/bin"
cp -r scripts "$checkout/"
printf '#!/bin/sh\n' >"$checkout/scripts/setup"
for made in last-env last-build micromamba; do ln -s "$PWD/.deps/$made" "$checkout/.deps/"; done
export MAMBA_ROOT_PREFIX=${MAMBA_ROOT_PREFIX:-$PWD/.deps/mamba}

echo mine >"$prefix/bin/prefopt"
if "$checkout/scripts/install" "$prefix" 2>"$scratch/log"; then fail "it replaced another program"; fi
expect_text "$prefix/bin/prefopt" mine
rm "$prefix/bin/prefopt"
for _ in first again; do
  "$checkout/scripts/install" "$prefix" >"$scratch/log" 2>&1 && continue
  if grep -q "could not install" "$scratch/log" && ! grep -qi "solve" "$scratch/log"; then skip "the packages are out of reach"; fi
  fail "$(<"$scratch/log")"
done
rm -r "$checkout"

env -i PREFOPT_CACHE="$PREFOPT_CACHE" LD_DEBUG=libs "$prefix/bin/prefopt" train configs/tiny.yaml "output.dir=$scratch/run" >"$scratch/log" 2>&1
expect_text "$scratch/log" "held-out loss"
if grep "calling init: $PWD/" "$scratch/log" | grep -vF "$prefix/"; then fail "it loads those from the checkout"; fi
expect_text "$prefix/share/bash-completion/completions/prefopt" objective.algo=
echo "install: passed"
