# shellcheck shell=sh disable=SC2154
# Packs the corresponding source, laid out as a checkout. The variables are those of `hrx-sources` in ../hrx.toml.

mkdir -p native patches/loom scripts
ln -s "$upstream" upstream
ln -s "$licenses" native/licenses
cp "$packages" build-packages.txt

# The checkout's own copy of the manifest keeps the order of `native_patches`, which drv's sorted copy has lost.
own=$checkout/native/release-inputs.json
if [ -f "$own" ] && [ "$(jq -Sc . "$own")" = "$(jq -Sc . "$manifest")" ]; then
  manifest=$own
fi
cp "$manifest" native/release-inputs.json

jq -r '.hrx.patches // {} | keys[]' "$manifest" >patches/loom/series
while read -r name; do
  cp "$patches/$name" patches/loom
done <patches/loom/series

# The notice refers to these for how to build and replace the libraries. Each release has some of them.
for path in native/RELEASE.md native/amdf patches/loom/base-revision patches/loom/README.md \
  scripts/build-amdf.sh scripts/build-gpu-runtime-container.sh scripts/fetch-native-inputs.py \
  scripts/generate-storage-bindings.py scripts/rebuild-hrx.sh scripts/seed-native-file-cache.py \
  scripts/stage-native-release.py scripts/test_stage_native_release.py
do
  [ ! -e "$checkout/$path" ] || ln -s "$checkout/$path" "$path"
done
[ ! -f native/RELEASE.md ] || cp native/RELEASE.md .
tar --mode=u=rwX,go=rX --dereference --hard-dereference -I 'gzip -n -1' -cf "$out/hrx-native-sources.tar.gz" -- *
