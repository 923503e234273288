# shellcheck shell=bash
# Sourced by the kit's launchers. Sets `kit`, `python`, and `site` to the folder that holds that Python's torch.
# The Python is the one that PYTHON names, else the first with the right torch of python3 and the one that packed the kit.

kit=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd -P)
wanted=$(<"$kit/torch-version")
candidates=(python3 "$kit/../.deps/kit/bin/python")
if [[ -n ${PYTHON:-} ]]; then candidates=("$PYTHON"); fi
site=
for python in "${candidates[@]}"; do
  # Importing torch would take seconds.
  found=$("$python" -c 'import importlib.util as u, pathlib; print(pathlib.Path(u.find_spec("torch").origin).parents[1])' 2>/dev/null) &&
    grep -qF "'$wanted'" "$found/torch/version.py" && site=$found && break
done
if [[ -z $site ]]; then
  echo "prefopt: this kit needs pip's torch $wanted, which ${candidates[0]} does not have; set PYTHON to an interpreter that has it" >&2
  exit 2
fi
