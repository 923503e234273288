# shellcheck shell=bash
# Sourced by the scripts that compare prefopt with the Python stack: builds prefopt and installs that stack.

# shellcheck source=scripts/lib/environment.sh
source "$(dirname "${BASH_SOURCE[0]}")/environment.sh"

"$root/scripts/setup"
lock_checkout
ensure_environment peers packaging/environment-peers.yml
# shellcheck disable=SC2034 # read by the scripts that source this
python=$deps/peers/bin/python
export PYTHONNOUSERSITE=1 PYTHONPATH=$root/tests/parity
ensure_requirements "$deps/peers" "$root/tests/parity/requirements.txt"
exec 9>&-
