# shellcheck shell=sh disable=SC2154
# Compiles the bundle's own libraries with no network. The variables are those of `hrx-libraries` in ../hrx.toml.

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

# Prints the property $2 of the download $1 in hrx-system's own lock file, with a space between the items of a list.
locked() {
  variable=IREE_DEP_$(printf %s "$1" | tr '[:lower:]' '[:upper:]' | tr -c 'A-Z0-9' _)_$2
  command cmake -DLOCK="$src/MODULE.cmake.lock" -DVARIABLE="$variable" -P /tmp/locked.cmake
  tr ';' ' ' </tmp/value
}
cat >/tmp/locked.cmake <<'CMAKE'
include("${LOCK}" OPTIONAL)
file(WRITE /tmp/value "${${VARIABLE}}")
CMAKE

# Puts a download where CMake would have put it. The rules name these directories outright, so
# FETCHCONTENT_SOURCE_DIR_* would not do.
supply() {
  key=$1
  dir=build/_deps/$key-src
  wanted=$(locked "$key" SHA256)
  pin=$(jq -nr --arg key "$key" 'env.download_pins | fromjson | .[$key]')
  if [ -n "$wanted" ] && [ "$pin" != overridden ] && [ "$pin" != "$wanted" ]; then
    echo "drv-warning: \`$key\` is pinned to $pin, but hrx-system's MODULE.cmake.lock wants $wanted"
  fi

  patches=$(locked "$key" PATCHES)
  if [ -f "$downloads/$key" ]; then
    path=$(locked "$key" DOWNLOADED_FILE_PATH)
    install -D -m 644 "$downloads/$key" "$dir/file/${path:-$key}"
  elif [ -z "$patches" ]; then
    ln -s "$downloads/$key" "$dir"
  else
    cp -R "$downloads/$key" "$dir"
    chmod -R u+w "$dir"
  fi

  # CMake applies no patch to a download that it did not fetch itself. Each is a label: `//DIRECTORY:FILE`.
  arguments=$(locked "$key" PATCH_ARGS)
  for label in $patches; do
    file=$src/$(echo "${label#*//}" | tr : /)
    # shellcheck disable=SC2086 # The arguments are a list.
    git -C "$dir" apply $arguments "$file" ||
      fail "the patch \`$label\` of hrx-system's MODULE.cmake.lock does not apply to the download \`$key\`" \
        "give \`downloads.$key\` in the manifest the URL and the hash that MODULE.cmake.lock has"
  done
}

# CMake finds a download missing while it configures, or only once a rule wants a file of it.
explain() {
  { sed -n 's/.*Failed to download \([A-Za-z0-9_.-]*\):.*/\1/p' log
    grep -o '_deps/[A-Za-z0-9_.-]*-src' log | sed 's|^_deps/||; s|-src$||'
  } | sort -u >mentioned
  while read -r key; do
    if [ ! -e "$downloads/$key" ] || grep -qF "Failed to download $key:" log; then
      fail "hrx-system wants to download \`$key\`, and a build has no network" \
        "give \`downloads.$key\` in the manifest the URL and the hash that hrx-system's MODULE.cmake.lock has, or turn \
off what needs it with \`--set hrx_cmake_flags=-DOPTION=OFF\`"
    fi
  done <mentioned
  if grep -q -e '\[-Werror' log; then
    fail "a warning stopped the compiler" "\`--set hrx_cmake_flags=-DIREE_ENABLE_WERROR_FLAG=OFF\` lets warnings pass"
  fi
  fail "$1" "the log has the whole output; $2"
}

[ -f "$src/CMakeLists.txt" ] || fail "hrx-system has no CMakeLists.txt at its top" \
  "\`--override hrx-system=DIR\` takes the root of a checkout, and \`downloads.hrx-system\` an archive with one top directory"

mkdir -p build/_deps
for download in "$downloads"/*; do
  [ ! -e "$download" ] || supply "${download##*/}"
done
export PYTHONDONTWRITEBYTECODE=1

if [ -d "$bridge/native/amdf" ]; then
  # From hrx-rs 0.8 on, the settings change with each release, so the checkout's own script gives them.
  libraries="libamdf/libamdf.so loom/binding/c/libloomc.so libhrx_fabric.so"
  # Loom's VM target would fetch image and audio codecs, which the bundle does not use.
  export offline_flags="-DLOOM_SERVE_IMAGE_INPUT=OFF -DLOOM_SERVE_AUDIO_CODECS="
  export CC=/usr/bin/clang CXX=/usr/bin/clang++ HRX_BUILD_JOBS="$jobs"
  # shellcheck disable=SC2016 # bash expands these.
  logged bash -c '. "$wrappers"; . "$0"' "$bridge/scripts/build-amdf.sh" "$src" build ||
    explain "scripts/build-amdf.sh of hrx-rs failed" "\`--keep-failed\` keeps the build directory"
else
  libraries="libhrx/src/libhrx/libhrx.so loom/binding/c/libloomc.so"
  # Each of these would download more.
  offline_flags="-DIREE_BUILD_TESTS=OFF -DIREE_BUILD_BENCHMARKS=OFF -DLIBHRX_BUILD_CTS=OFF -DLIBHRX_BUILD_HIP_BINDING=OFF"
  # shellcheck source=/dev/null
  . "$wrappers"
  logged cmake -S "$src" -B build -G Ninja -DCMAKE_BUILD_TYPE=Release \
    -DCMAKE_C_COMPILER=/usr/bin/clang -DCMAKE_CXX_COMPILER=/usr/bin/clang++ \
    -DLOOM_TARGET_AMDGPU=ON -DIREE_HAL_DRIVER_AMDGPU=ON -DIREE_ENABLE_LIBBACKTRACE=OFF ||
    explain "CMake could not configure hrx-system for $gpu_targets" "\`--set hrx_cmake_flags=…\` adds arguments"
  logged cmake --build build -j "$jobs" --target loomc_shared libhrx_src_libhrx_hrx ||
    explain "hrx-system did not compile" "\`--keep-failed\` keeps the build directory"
fi

for library in $libraries; do
  [ -f "build/$library" ] || fail "the build made no \`$library\`" \
    "this hrx-system has its libraries at: $(cd build && find . -name 'lib*.so' | tr '\n' ' ')"
  cp -L "build/$library" "$out"
done

(cd "$bridge" && find . -type f -exec sha256sum {} +) >/tmp/bridge
jq -n --arg compiler "$(clang --version)" --arg cmake "$(cmake --version | head -n 1)" \
  --arg targets "$(sed -n 's/^LOOM_TARGET_AMDGPU_TARGETS:[A-Z]*=//p' build/CMakeCache.txt)" \
  --rawfile arguments /tmp/cmake-arguments --rawfile bridge /tmp/bridge --sort-keys '
  def lines: rtrimstr("\n") | split("\n");
  {$compiler, $cmake, gpu_targets: ($targets | split(";")), cmake_arguments: ($arguments | lines)}
  + if $bridge == "" then {} else {bridge_inputs: ($bridge | lines | map({(.[68:]): .[:64]}) | add)} end
' >"$out/build.json"
