# shellcheck shell=bash
# Sourced after environment.sh: picks the CUDA release that a machine's driver and cards can run.

# Prints the release that was set up last, or else the default.
# shellcheck disable=SC2154 # environment.sh sets `deps`
last_cuda_version() { cat "$deps/cuda-version" 2>/dev/null || echo 13.0; }

query_gpus() { nvidia-smi "--query-gpu=$1" --format=csv,noheader 2>/dev/null; }

# Prints the release for this machine, or ends the script if none can run here.
choose_cuda_version() {
  local answer driver capability name newest=0 newest_name=
  local otherwise="or build with scripts/setup --cpu and train with training.device=cpu. To build here for another machine's GPUs, use scripts/setup --cuda=13.0 or --cuda=12.9"
  if ! answer=$(query_gpus driver_version) || [[ ! $answer =~ ^([0-9]+)\. ]]; then
    say "nvidia-smi shows no GPU here, so this builds for CUDA $(last_cuda_version); --cuda=13.0 needs driver 580, and --cuda=12.9 driver 525"
    last_cuda_version
    return
  fi
  driver=${BASH_REMATCH[1]}

  # Drivers before 510 do not answer this, and are refused below.
  while IFS=, read -r capability name; do
    if [[ $capability =~ ^([0-9]+)\.([0-9])$ ]] && ((BASH_REMATCH[1] * 10 + BASH_REMATCH[2] > newest)); then
      newest=${capability/./} newest_name=${name# }
    fi
  done < <(query_gpus compute_cap,name)
  if ((newest > 0 && newest < 80)); then
    die "$newest_name has compute capability ${newest%?}.${newest: -1}, and prefopt needs 8.0 or later; use a newer GPU, $otherwise"
  fi

  # Any driver of CUDA 12 runs 12.9's machine code. A card after the H100 gets PTX, which needs 12.9's own driver.
  local least=$((newest >= 100 ? 575 : 525))
  ((driver >= least)) || die "the NVIDIA driver is of release $driver, and prefopt needs $least or later; update it, $otherwise"
  if ((driver >= 580)); then echo 13.0; else echo 12.9; fi
}

# cuda_environment VERSION: prints environment.yml with the packages of that CUDA release in place of its LibTorch.
# shellcheck disable=SC2154 # environment.sh sets `root`
cuda_environment() {
  sed '/^#/d; /- libtorch=/d' "$root/environment.yml"
  sed -n "s/cuda130/cuda${1/./}/; s/=13\.0\$/=$1/; /^  - /p" "$root/packaging/environment-cuda.yml"
}
