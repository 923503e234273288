#!/usr/bin/env bash
# Puts the completion scripts where bash, zsh and fish look for them under a prefix.
#   install_completions.sh BINARY PREFIX
set -euo pipefail
for place in bash:bash-completion/completions/prefopt zsh:zsh/site-functions/_prefopt fish:fish/vendor_completions.d/prefopt.fish; do
  file=$2/share/${place#*:}
  mkdir -p "${file%/*}"
  "$1" completion "${place%%:*}" >"$file"
done
