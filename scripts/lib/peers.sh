# shellcheck shell=bash
# Sourced by the scripts that compare prefopt with the Python stack: builds prefopt and installs that stack.

# shellcheck source=scripts/lib/environment.sh
source "$(dirname "${BASH_SOURCE[0]}")/environment.sh"

"$root/scripts/setup"
lock_checkout
ensure_environment peers environment-peers.yml
python=$deps/peers/bin/python
requirements=$root/tests/parity/requirements.txt
export PYTHONNOUSERSITE=1 PYTHONPATH=$root/tests/parity
if ! cmp -s "$requirements" "$deps/peers/.requirements"; then
  say "installing the Python peers into .deps/peers"
  "$python" -m pip install --quiet --root-user-action=ignore --requirement "$requirements" >&2
  cp "$requirements" "$deps/peers/.requirements"
fi
exec 9>&-
