# shellcheck shell=sh disable=SC2154
# Packs the bundle as it is. The variables are those of `hrx-release` in ../hrx.toml.

if [ -n "$hrx_release_tag" ]; then
  echo "error: the notices in \`hrx-release\` would not name the tag \`$hrx_release_tag\`" >&2
  echo "hint: realise \`hrx-dist\`, which makes the release for a tag" >&2
  exit 1
fi

cd "$bundle" || exit
if [ -f libhrx.so ]; then
  target=$(echo "$gpu_targets" | tr ' ' -)
else
  # From hrx-rs 0.8 on, one archive serves several GPUs, and has the name of the default one.
  target=$(jq -r '.target | ltrimstr("x86_64-unknown-linux-gnu-")' "$reviewed")
fi
# hrx-rs refuses an archive with a directory or a `./` in it.
tar --mode=755 -I 'gzip -n' -cf "$out/hrx-linux-x86_64-$target.tar.gz" -- *
