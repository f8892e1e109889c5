# shellcheck shell=sh disable=SC2154
# Assembles and checks the flat bundle. The variables are those of `hrx` in ../hrx.toml.

export LC_ALL=C
ours="libhrx.so libhrx.so.0 libloomc.so"
from_host="libc.so.6 libm.so.6 libpthread.so.0 libdl.so.2 librt.so.1 libstdc++.so.6 libgcc_s.so.1 libatomic.so.1
ld-linux-x86-64.so.2"

# Every fault is told before the build fails.
faults=
fault() {
  printf 'error: %s\n' "$1" >&2
  faults="$faults $2"
}
stop_at_faults() {
  [ -n "$faults" ] || return 0
  case $faults in *review*)
    echo "hint: bundle.json lists the reviewed files. If the change is meant, correct it in a checkout of hrx-rs," \
      "and add \`--override hrx-rs=DIR\`" >&2 ;;
  esac
  case $faults in *needs*)
    echo "hint: link that library statically, or add AMD's to bundle.json, with its licence" >&2 ;;
  esac
  exit 1
}
among() {
  for word in $2; do [ "$word" != "$1" ] || return 0; done
  return 1
}
sha256() { sha256sum <"$1" | cut -d ' ' -f 1; }

cd "$out" || exit
cp "$built/libhrx.so" "$built/libloomc.so" .
cp libhrx.so libhrx.so.0
cp "$notice" NOTICE

jq -er '.files | to_entries[] | select(.key | test("^(lib|LICENSE-)[^/]*$")) | "\(.value) \(.key)"' "$reviewed" \
  >/tmp/reviewed || fault "bundle.json of hrx-rs lists no libraries or licences under \`files\`" review
while read -r expected name; do
  case $name in
    LICENSE-*) origin="native/licenses of hrx-rs" file=$licenses/$name ;;
    *) origin="downloads.upstream-deps.tar.zst" file=$amd/lib/$name
      [ -e "$file" ] || file=$amd/lib/rocm_sysdeps/lib/$name ;;
  esac
  if among "$name" "$ours"; then
    continue
  elif [ ! -f "$file" ]; then
    fault "\`$name\` is in bundle.json, but not in $origin" review
  elif cp -L "$file" "$name" && [ "$(sha256 "$name")" != "$expected" ]; then
    fault "\`$name\` in $origin has the SHA-256 $(sha256 "$name"), but bundle.json has $expected" review
  fi
done </tmp/reviewed
for file in "$licenses"/LICENSE-*.txt; do
  [ -e "${file##*/}" ] || fault "\`${file##*/}\` is in native/licenses of hrx-rs, but not in bundle.json" review
done
stop_at_faults

for name in lib*; do
  readelf -d "$name" >/tmp/dynamic || fault "\`$name\` is not a shared library" review
  needed=$(sed -n 's/.*(NEEDED).*\[\(.*\)\]$/\1/p' /tmp/dynamic)
  for library in $needed; do
    [ -f "$library" ] || among "$library" "$from_host" ||
      fault "\`$name\` needs \`$library\`, which is neither in the bundle nor a part of the host's runtime" needs
  done
  jq -n --arg name "$name" --arg sha256 "$(sha256 "$name")" --arg needed "$needed" \
    '{($name): {$sha256, needed: ($needed | split("\n"))}}'
done >/tmp/libraries
stop_at_faults

# The inventory was written for another build of our own libraries, whose hashes would be wrong for these.
jq --slurpfile libraries /tmp/libraries --arg ours "$ours" '
  reduce ($ours | split(" "))[] as $name (.;
    if .components[$name]? then .components[$name] += ($libraries | add)[$name] else . end)
' "$inventory" >THIRD-PARTY.json || fault "THIRD-PARTY.json of hrx-rs is not an inventory in JSON" json
stop_at_faults

jq --slurpfile libraries /tmp/libraries --arg ours "$ours" '{
  schema: 1,
  build_recipe: "drv realise hrx",
  hrx: (if env.pin_hrx_system == "overridden" then "overridden"
    else {revision: env.revision, patches: (env.patches | fromjson? // {})} end),
  pins: (env | with_entries(select(.key | startswith("pin_")) | .key |= ltrimstr("pin_"))),
  built_components: ($ours | split(" ")),
  binary_sha256: ($libraries | add | map_values(.sha256)),
} + .' --sort-keys "$built/build.json" >provenance.json

chmod 644 ./*
chmod 755 lib*
