# shellcheck shell=bash
# Completion of prefopt for bash. Where it offers nothing, bash offers files.

_prefopt_words() {
  local context words
  while read -r context words; do
    if [[ $context == "$1" ]]; then echo "$words"; fi
  done <<'TABLE'
@TABLE@
TABLE
}

_prefopt() {
  # bash splits its own words at "=".
  local line=${COMP_LINE:0:COMP_POINT} command=${COMP_WORDS[1]} word before words=
  word=${line##* }
  read -ra before <<<"${line% *}"
  if ((${#before[@]} == 1)); then
    words=$(_prefopt_words commands)
  elif [[ $word == *=* ]]; then
    words=$(_prefopt_words "${word%%=*}=")
    word=${word#*=}
  elif [[ $word == -* ]]; then
    words=$(_prefopt_words "$command:flags")
  else
    words=$(_prefopt_words "$command:${before[-1]}")
    if [[ -z $words && ${#before[@]} -gt 2 && ${before[-1]} != -* ]]; then words=$(_prefopt_words "$command:keys"); fi
  fi
  mapfile -t COMPREPLY < <(compgen -W "$words" -- "$word")
  if [[ ${COMPREPLY[0]:-} == *= ]]; then compopt -o nospace 2>/dev/null || true; fi
}

complete -o default -F _prefopt prefopt
