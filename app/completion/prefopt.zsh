#compdef prefopt
# Completion of prefopt for zsh.

_prefopt() {
  local -A table
  local context offered
  while read -r context offered; do [[ -n $context ]] && table[$context]=$offered; done <<'TABLE'
@TABLE@
TABLE
  local command=$words[2] before=$words[CURRENT-1]
  if ((CURRENT == 2)); then
    context=commands
  elif [[ $PREFIX == *=* ]]; then
    context=${PREFIX%%=*}=
    compset -P 1 '*='
  elif [[ $PREFIX == -* ]]; then
    context=${command}:flags
  else
    context=${command}:$before
    if [[ -z $table[$context] && $CURRENT -gt 3 && $before != -* ]]; then
      context=${command}:keys
      compadd -S '' -- ${=table[$context]} && return
    fi
  fi
  compadd -- ${=table[$context]} || _files
}

if [[ $funcstack[1] == _prefopt ]]; then _prefopt "$@"; else compdef _prefopt prefopt; fi
