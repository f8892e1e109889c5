# shellcheck shell=sh disable=SC2154
# Makes the release for a tag. The variables are those of `hrx-dist` in ../hrx.toml.

fail() {
  printf 'error: %s\nhint: %s\n' "$1" "$2" >&2
  exit 1
}
sha256() { sha256sum <"$1" | cut -d ' ' -f 1; }

case $hrx_release_tag in
  "") fail "a release needs a tag" "add \`--set hrx_release_tag=TAG\`; what has been built is kept" ;;
  *[!A-Za-z0-9._-]* | .*)
    fail "the tag \`$hrx_release_tag\` cannot be a part of a URL" "use letters, digits, \`.\`, \`_\` and \`-\`" ;;
esac

# The new release lies beside the last one, whose URL ends in /TAG/FILE.
last_url=$(jq -r '.url // ""' "$reviewed")
case $last_url in
  *://*/*/*) release_url=${last_url%/*/*}/$hrx_release_tag ;;
  *) fail "the \`url\` in bundle.json does not end in /TAG/FILE" "give it the URL of an earlier release's archive" ;;
esac

cp "$sources/hrx-native-sources.tar.gz" "$review/REVIEW.txt" "$out"
earlier=$(jq -c .corresponding_source "$bundle/THIRD-PARTY.json")
current=$(jq -n --arg url "$release_url/hrx-native-sources.tar.gz" \
  --arg sha256 "$(sha256 "$out/hrx-native-sources.tar.gz")" '{$url, $sha256}')

# Prints the text on standard input, with the new source archive in place of the earlier one.
name_new_source() {
  jq -Rsje --argjson earlier "$earlier" --argjson current "$current" '
    select($earlier and contains($earlier.url) and contains($earlier.sha256))
    | split($earlier.url) | join($current.url) | split($earlier.sha256) | join($current.sha256)' ||
    fail "NOTICE does not name the source archive that THIRD-PARTY.json has as \`corresponding_source\`" \
      "give both files the same URL and SHA-256, so that drv can replace them"
}

mkdir stage
cp "$bundle"/* stage
chmod u+w stage/*
name_new_source <"$bundle/NOTICE" >stage/NOTICE
for name in THIRD-PARTY.json provenance.json; do
  jq --argjson current "$current" '.corresponding_source = $current' "$bundle/$name" >"stage/$name"
done

# bundle.json names one GPU, which is the default of Loom's compiler. It stays the same while it is still built.
target=$(jq -r --slurpfile reviewed "$reviewed" '
  ($reviewed[0].target | ltrimstr("x86_64-unknown-linux-gnu-")) as $last
  | .gpu_targets | if index([$last]) then $last else .[0] end' stage/provenance.json)
archive=hrx-linux-x86_64-$target.tar.gz
# hrx-rs refuses an archive with a directory or a `./` in it.
(cd stage && tar --mode=755 -I 'gzip -n' -cf "$out/$archive" -- * && sha256sum -- *) >/tmp/files

jq --arg target "$target" --arg url "$release_url/$archive" --arg hash "$(sha256 "$out/$archive")" \
  --rawfile files /tmp/files '{
  schema: 1,
  target: "x86_64-unknown-linux-gnu-\($target)",
  revision: "HRX \(.hrx.revision? // .hrx | .[:10]); \(.gpu_targets | join(" + ")); \(env.hrx_release_tag)",
  url: $url,
  archive_sha256: $hash,
  files: ($files | rtrimstr("\n") | split("\n") | map({(.[66:]): .[:64]}) | add),
}' stage/provenance.json >"$out/bundle.json"

# These files replace the checkout's own. Its NOTICE may go on after the part that the bundle has.
mkdir -p "$out/checkout/native/licenses"
cp "$out/bundle.json" stage/THIRD-PARTY.json "$out/checkout"
cp stage/LICENSE-* "$out/checkout/native/licenses"
{ cat stage/NOTICE; tail -n "+$(($(grep -c '' stage/NOTICE) + 1))" "$notice"; } >"$out/checkout/NOTICE"
