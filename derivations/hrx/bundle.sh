# shellcheck shell=sh disable=SC2154
# Assembles and checks the flat bundle. The variables are those of `hrx` in ../hrx.toml.

export LC_ALL=C
from_host="libc.so.6 libm.so.6 libpthread.so.0 libdl.so.2 librt.so.1 libstdc++.so.6 libgcc_s.so.1 libatomic.so.1
ld-linux-x86-64.so.2"

# Every fault of a stage is reported before the build fails.
fault() {
  printf 'error: %s\n' "$1" >&2
  touch /tmp/faulty
}
stop_at_faults() {
  [ -e /tmp/faulty ] || return 0
  printf 'hint: %s\n' "$1" >&2
  exit 1
}
among() {
  for word in $2; do [ "$word" != "$1" ] || return 0; done
  return 1
}
sha256() { sha256sum <"$1" | cut -d ' ' -f 1; }

cd "$out" || exit
cp "$built"/lib*.so .
[ ! -f libhrx.so ] || cp libhrx.so libhrx.so.0
ours=$(echo lib*)
cp "$licenses"/LICENSE-*.txt .

# bundle.json says which of AMD's libraries are shipped.
jq -r '.files | keys[] | select(test("^lib[^/]*$"))' "$reviewed" >/tmp/listed
while read -r name; do
  file=$prebuilt/upstream_deps/lib/$name
  [ -e "$file" ] || file=$prebuilt/upstream_deps/lib/rocm_sysdeps/lib/$name
  if among "$name" "$ours"; then
    continue
  elif [ -f "$file" ]; then
    cp -L "$file" "$name"
  else
    fault "\`$name\` is in bundle.json, but not in downloads.upstream-deps.tar.zst, and was not built"
  fi
done </tmp/listed
jq -r '[.components[].license.files[]?] | unique[]' "$inventory" >/tmp/listed
while read -r name; do
  [ -f "$name" ] || fault "\`$name\` is a licence in THIRD-PARTY.json, but not in native/licenses"
done </tmp/listed
stop_at_faults "if the change is meant, correct that list in the checkout of hrx-rs"

for name in lib*; do
  readelf -d "$name" >/tmp/dynamic || fault "\`$name\` is not a shared library"
  needed=$(sed -n 's/.*(NEEDED).*\[\(.*\)\]$/\1/p' /tmp/dynamic)
  for library in $needed; do
    [ -f "$library" ] || among "$library" "$from_host" ||
      fault "\`$name\` needs \`$library\`, which is neither in the bundle nor a part of the host's runtime"
  done
  jq -n --arg name "$name" --arg sha256 "$(sha256 "$name")" --arg needed "$needed" \
    '{($name): {$sha256, needed: ($needed | split("\n"))}}'
done >/tmp/libraries
stop_at_faults "link that library statically, or add AMD's to bundle.json, with its licence"

sha256sum LICENSE-* >/tmp/licenses

# The checkout's notice and inventory were written for an earlier build, with its revision, pins and hashes.
earlier=$(jq -r '.components["libloomc.so"].version // env.revision' "$inventory")
jq --slurpfile libraries /tmp/libraries --rawfile licenses /tmp/licenses --arg earlier "$earlier" \
  --arg ours "$ours" '
  (env.manifest_downloads | fromjson) as $downloads | ($libraries | add) as $libraries | .license_files as $origins
  | walk(if . == $earlier then env.revision else . end)
  | .components |= with_entries(.value += $libraries[.key])
  | reduce ($ours | split(" "))[] as $name (.;
      if .components[$name].sources then .components[$name].sources += (env.download_pins | fromjson) else . end)
  | (.components[] | select(.sources) | .sources) |= with_entries(.value = $downloads[.key] | select(.value))
  | .license_files = ($licenses | rtrimstr("\n") | split("\n") | map({(.[66:]): {sha256: .[:64]}}) | add
      | with_entries(.value = ($origins[.key] // {source_file: "native/licenses/\(.key)"}) + .value))
' "$inventory" >THIRD-PARTY.json

# From hrx-rs 0.8 on, the lines after the source archive's hash are about the crate's own test fixtures.
if [ -z "$native_patches" ]; then cat "$notice"; else sed '/^SHA-256: /q' "$notice"; fi |
  jq -Rsj --arg earlier "$earlier" 'split($earlier) | join(env.revision)' >NOTICE

jq --slurpfile libraries /tmp/libraries --arg ours "$ours" '{
  schema: 1,
  build_recipe: "drv realise hrx",
  hrx: (if env.pin_hrx_system == "overridden" then "overridden"
    else {revision: env.revision, patches: (env.patches | fromjson? // {})}
      + ({native_patches: (env.native_patches | fromjson?)} // {}) end),
  pins: ((env.download_pins | fromjson) + (env.prebuilt_pins | fromjson)
    + (env | with_entries(select(.key | startswith("pin_")) | .key |= ltrimstr("pin_")))),
  built_components: ($ours | split(" ")),
  binary_sha256: ($libraries | add | map_values(.sha256)),
} + .' --sort-keys "$built/build.json" >provenance.json

chmod 644 ./*
chmod 755 lib*
