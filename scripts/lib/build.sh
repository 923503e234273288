# shellcheck shell=bash
# Sourced after environment.sh: configures and runs a build with the tools of a conda environment.

# use_toolchain PREFIX: puts its tools first, and sets `options` to CMake's arguments for them.
# shellcheck disable=SC2154 # environment.sh sets `root` and `deps`
use_toolchain() {
  local prefix=$1 specs content
  # conda writes the environment's path into GCC's specs, where a space ends a word unless it is escaped.
  for specs in "$prefix"/lib/gcc/*/*/*specs; do
    if [[ $prefix == *" "* && -f $specs ]] && grep -qF -- "$prefix" "$specs"; then
      content=$(<"$specs")
      printf '%s\n\n' "${content//"$prefix"/"${prefix// /\\ }"}" >"$specs.escaped"
      mv "$specs.escaped" "$specs"
    fi
  done

  # The flags of an activated environment or a loaded module would mix its libraries with ours.
  unset CFLAGS CXXFLAGS CPPFLAGS LDFLAGS CPATH CPLUS_INCLUDE_PATH LIBRARY_PATH LD_LIBRARY_PATH CMAKE_PREFIX_PATH CUDA_PATH CUDA_HOME
  export PATH=$prefix/bin:$PATH
  export CCACHE_DIR=${CCACHE_DIR:-$deps/ccache} CCACHE_BASEDIR=$root CCACHE_COMPILERCHECK=content
  # Two environments may have the same compiler and other system headers, which ccache cannot tell apart.
  export CCACHE_NAMESPACE=${prefix##*/}
  export CCACHE_SLOPPINESS=pch_defines,time_macros,include_file_mtime,include_file_ctime

  options=(-G Ninja -DCMAKE_PREFIX_PATH="$prefix" -DCMAKE_C_COMPILER="$prefix/bin/gcc" -DCMAKE_CXX_COMPILER="$prefix/bin/g++"
    -DCMAKE_CXX_COMPILER_LAUNCHER="$prefix/bin/ccache" -DPREFOPT_TESTS=ON -DPREFOPT_WERROR=ON)
}

# use_cuda_toolkit PREFIX [TORCH]: adds the arguments for its nvcc to `options`, and for a LibTorch outside it.
use_cuda_toolkit() {
  local prefix=$1 toolkit
  toolkit=$(echo "$prefix"/targets/*-linux)
  options+=(-DPREFOPT_CUDA=ON -DCMAKE_CUDA_COMPILER="$prefix/bin/nvcc" -DCMAKE_CUDA_HOST_COMPILER="$prefix/bin/g++"
    -DCMAKE_PREFIX_PATH="$prefix;$toolkit${2:+;$2}" -DCUDA_TOOLKIT_ROOT_DIR="$toolkit" -DCUDA_NVCC_EXECUTABLE="$prefix/bin/nvcc")
}

# configure FOLDER: starts the build there afresh if `options` or the environment have changed.
# shellcheck disable=SC2154 # ensure_environment sets `environment_changed`
configure() {
  local build=$1
  if ! $environment_changed && [[ -f $build/.configured-with && $(<"$build/.configured-with") == "${options[*]}" ]]; then return; fi
  say "configuring ${build#"$root"/}/"
  rm -rf "$build"
  mkdir -p "$build"
  cmake -S "$root" -B "$build" "${options[@]}" >"$build/configure.log" 2>&1 || {
    cat "$build/configure.log" >&2
    die "CMake failed"
  }
  echo "${options[*]}" >"$build/.configured-with"
}

# Turns ninja's line for each step into one line, which a terminal sees count up. The compiler's messages pass,
# and CMake's only if it fails.
show_progress() {
  local line counts shown=false from_cmake=
  while IFS= read -r line; do
    if [[ $line == '@step '* ]]; then from_cmake=; fi
    if [[ -n $from_cmake || $line == '@step '*' Re-running CMake'* ]]; then
      from_cmake+=${line#@step * }$'\n'
      continue
    fi
    case $line in
      'ninja: Entering'* | 'ninja: no work'* | '@step '*' Re-checking '*) ;;
      '@step '*)
        counts=${line#@step }
        if [[ -t 2 ]]; then
          printf '\rprefopt: building, step %s' "${counts%% *}" >&2
        elif ! $shown; then
          say "building; a first build takes some minutes"
        fi
        shown=true
        ;;
      *)
        if [[ -t 2 ]] && $shown; then echo >&2; fi
        shown=false
        printf '%s\n' "$line" >&2
        ;;
    esac
  done
  if [[ -t 2 ]] && $shown; then echo >&2; fi
  printf '%s' "$from_cmake" >&2
}

# build FOLDER TARGET...
build() { NINJA_STATUS='@step %f/%t ' ninja -C "$1" -j "$(count_jobs)" "${@:2}" 2>&1 | show_progress; }
