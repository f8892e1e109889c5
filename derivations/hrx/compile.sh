# shellcheck shell=sh disable=SC2154
# Compiles libhrx and libloomc with no network. The variables are those of `hrx-libraries` in ../hrx.toml.

fail() {
  printf 'error: %s\nhint: %s\n' "$1" "$2" >&2
  exit 1
}

# Runs a command, and keeps a copy of what it prints in `log`.
logged() {
  rm -f failed
  { "$@" 2>&1 || touch failed; } | tee log
  [ ! -e failed ]
}

[ -f "$src/CMakeLists.txt" ] || fail "hrx-system has no CMakeLists.txt at its top" \
  "\`--override hrx-system=DIR\` takes the root of a checkout, and \`downloads.hrx-system\` an archive with one top directory"

# The rules name the ISA's directory outright, so FETCHCONTENT_SOURCE_DIR_* would not do.
mkdir -p build/_deps
for input in /in/*; do
  [ "$input" = "$src" ] || [ "$input" = "$script" ] || ln -s "$input" "build/_deps/${input##*/}-src"
done

# shellcheck disable=SC2086 # The flags are a list.
set -- -DCMAKE_BUILD_TYPE=Release -DCMAKE_C_COMPILER=/usr/bin/clang -DCMAKE_CXX_COMPILER=/usr/bin/clang++ \
  -DLOOM_TARGET_AMDGPU=ON -DLOOM_TARGET_AMDGPU_TARGETS="$(echo "$gpu_targets" | tr ' ' ';')" \
  -DIREE_HAL_DRIVER_AMDGPU=ON -DIREE_ENABLE_LIBBACKTRACE=OFF \
  -DIREE_BUILD_TESTS=OFF -DIREE_BUILD_BENCHMARKS=OFF -DLIBHRX_BUILD_CTS=OFF -DLIBHRX_BUILD_HIP_BINDING=OFF \
  -DFETCHCONTENT_FULLY_DISCONNECTED=ON -DCMAKE_BUILD_RPATH_USE_ORIGIN=ON $hrx_cmake_flags
export PYTHONDONTWRITEBYTECODE=1

# CMake finds a download missing while it configures, or only once a rule wants a file of it.
explain() {
  grep -o '_deps/[A-Za-z0-9_.-]*-src' log | sort -u >mentioned
  while read -r wanted; do
    [ ! -L "build/$wanted" ] || continue
    key=${wanted#_deps/}
    fail "hrx-system wants to download \`${key%-src}\`, and a build has no network" \
      "turn off what needs it with \`--set hrx_cmake_flags=-DOPTION=OFF\`, or see \"Another download\" in docs/hrx.md"
  done <mentioned
  if grep -q -e '\[-Werror' log; then
    fail "a warning stopped the compiler" "\`--set hrx_cmake_flags=-DIREE_ENABLE_WERROR_FLAG=OFF\` lets warnings pass"
  fi
  fail "$1" "\`drv log hrx-libraries\` has the whole output; $2"
}

logged cmake -S "$src" -B build -G Ninja "$@" ||
  explain "CMake could not configure hrx-system for $gpu_targets" "\`--set hrx_cmake_flags=…\` adds arguments"
logged cmake --build build -j "$jobs" --target loomc_shared libhrx_src_libhrx_hrx ||
  explain "hrx-system did not compile" "\`--keep-failed\` keeps the build directory"

for library in libhrx/src/libhrx/libhrx.so loom/binding/c/libloomc.so; do
  [ -f "build/$library" ] || fail "the build made no \`$library\`" \
    "this hrx-system has its libraries at: $(cd build && find . -name 'lib*.so' | tr '\n' ' ')"
  cp -L "build/$library" "$out"
done
jq -n --arg compiler "$(clang --version)" --arg cmake "$(cmake --version | head -n 1)" --arg targets "$gpu_targets" \
  '{$compiler, $cmake, gpu_targets: ($targets | split(" ")), cmake_arguments: $ARGS.positional}' \
  --args -- "$@" >"$out/build.json"
