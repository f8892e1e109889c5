# shellcheck shell=sh disable=SC2154
# Gathers the bundle's licence texts, and lists what differs from the last release, which bundle.json and
# THIRD-PARTY.json describe. The variables are those of `hrx-review` in ../hrx.toml.

export LC_ALL=C
inventory=$checkout/THIRD-PARTY.json
reviewed=$checkout/bundle.json

fail() {
  printf 'error: %s\nhint: %s\n' "$1" "restore it from the last release of hrx-rs" >&2
  exit 1
}
sha256() { sha256sum <"$1" | cut -d ' ' -f 1; }

jq -e '.components | length > 0' "$inventory" >/dev/null || fail "THIRD-PARTY.json of hrx-rs lists no \`components\`"
jq -e '.files | length > 0' "$reviewed" >/dev/null || fail "bundle.json of hrx-rs lists no \`files\`"
[ -d "$checkout/native/licenses" ] || fail "hrx-rs has no native/licenses"

# Prints the pinned file that a `source_file` of the inventory means. Those are paths in the work directory of the
# crate's own scripts. It prints nothing for a text that was cut from a larger file, or whose source is not fetched.
pinned_file() {
  case $1 in
    *.[ch]) ;;
    LICENSE) echo "$checkout/LICENSE" ;;
    hrx-source/*) echo "$src/${1#*/}" ;;
    */_deps/*-src/*) path=${1#*/_deps/} && echo "$downloads/${path%%-src/*}/${path#*-src/}" ;;
    *.tar.gz:*/*) echo "$downloads/${1%%.tar.gz:*}/${1#*:*/}" ;;
    sources/*.txt) path=${1#*/} && echo "$downloads/${path%.txt}" ;;
  esac
}

# Prints every header of libdrm and Linux in full, as the crate's script does. $1 is the earlier text, whose order stays.
linux_uapi() {
  { sed -n 's|^Source: sources/\(linux_.*\)\.h$|\1|p' "$1"; (cd "$downloads" && printf '%s\n' linux_*); } |
    jq -nRr 'reduce inputs as $key ([]; if index([$key]) then . else . + [$key] end) | .[]' >/tmp/keys
  {
    for file in "$downloads"/libdrm_headers/include/drm/*.h; do
      printf '\nSource: hrx-clang/_deps/libdrm_headers-src/include/drm/%s\n' "${file##*/}"
      cat "$file"
    done
    while read -r key; do
      [ -f "$downloads/$key" ] || continue
      printf '\nSource: sources/%s.h\n' "$key"
      cat "$downloads/$key"
    done </tmp/keys
  } | tail -n +2
}

# A text is drawn afresh from its pin, unless the user has edited it since the inventory was written.
mkdir "$out/licenses"
jq -r '.license_files // {} | to_entries[] | "\(.value.sha256) \(.key) \(.value.source_file)"' "$inventory" >/tmp/origins
for file in "$checkout"/native/licenses/LICENSE-*.txt; do
  name=${file##*/}
  origin=$(grep -F "$(sha256 "$file") $name " /tmp/origins | cut -d ' ' -f 3-)
  fresh=$(pinned_file "$origin")
  if [ -f "$fresh" ]; then
    cat "$fresh"
  elif [ -n "$origin" ] && [ "$name" = LICENSE-linux-uapi.txt ] && [ -d "$downloads/libdrm_headers/include/drm" ]; then
    linux_uapi "$file"
  else
    cat "$file"
  fi >"$out/licenses/$name"
done

for file in "$out"/licenses/* "$prebuilt"/upstream_deps/lib/rocm_sysdeps/lib/lib* "$prebuilt"/upstream_deps/lib/lib*; do
  [ ! -f "$file" ] || sha256sum "$file"
done >/tmp/hashes

jq -nr --rawfile hashes /tmp/hashes --slurpfile inventory "$inventory" --slurpfile reviewed "$reviewed" '
  ($hashes | rtrimstr("\n") | split("\n") | map({(split("/")[-1]): .[:64]}) | add) as $now
  | $reviewed[0].files as $before | $inventory[0].components as $components
  | ([$components[].sources // {}] | add) as $sources
  | (env.manifest_downloads | fromjson | to_entries[] | .key as $key
      | if $sources[$key] then
          select($sources[$key].sha256 != .value.sha256)
          | [$components | to_entries[] | select(.value.sources[$key]) | .key] as $users
          | "`downloads.\($key)` has moved; check the licences and notices of \($users | join(", "))"
        else
          select($sources != {} and (env.download_pins | fromjson | has($key)))
          | "`downloads.\($key)` is new; add its licence to native/licenses if the libraries include its code"
        end),
    ($before + $now | keys[]
      | if startswith("LICENSE-") then
          if $before[.] == null then "`\(.)` is new"
          elif $now[.] == null then "`\(.)` is gone from native/licenses"
          else select($now[.] != $before[.]) | "`\(.)` differs from the text that bundle.json lists" end
        else
          select($now[.] and $before[.] and $now[.] != $before[.])
          | "`\(.)` of upstream-deps has the SHA-256 \($now[.]), but bundle.json has \($before[.])"
        end)
' >"$out/REVIEW.txt"
sed 's/^/drv-warning: review before a release: /' "$out/REVIEW.txt"
