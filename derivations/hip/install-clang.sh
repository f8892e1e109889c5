# shellcheck shell=sh disable=SC2154
# The script of `hip-clang`. It lays out Debian's LLVM as ROCm lays out its own: in lib/llvm, with llvm as a link to that.
# The sandbox sets $out, and the recipe's inputs are $llvm_debs, $sysroot_debs and $scripts.

arch=x86_64-linux-gnu
from=$llvm_debs/usr/lib/llvm-19
llvm=$out/lib/llvm
mkdir -p "$out/bin" "$llvm/bin" "$llvm/lib/clang/19/lib/linux" "$llvm/sysroot"
ln -s lib/llvm "$out/llvm"

# The programs. Their RUNPATH is already $ORIGIN/../lib. llvm-objdump and llvm-symbolizer would need libcurl too.
cp "$from/bin/clang" "$llvm/bin/clang-19"
for program in lld ld.lld llc opt clang-linker-wrapper clang-offload-bundler clang-offload-packager \
  llvm-ar llvm-as llvm-cxxfilt llvm-dis llvm-extract llvm-link llvm-mc llvm-nm llvm-objcopy \
  llvm-ranlib llvm-readelf llvm-readobj llvm-strip; do
  cp -P "$from/bin/$program" "$llvm/bin"
done
install "$scripts/clang.sh" "$llvm/bin/clang"
ln -s clang "$llvm/bin/clang++"
for name in clang clang++; do
  ln -s "../lib/llvm/bin/$name" "$out/bin/$name"
  ln -s "../lib/llvm/bin/$name" "$out/bin/amd$name"
done
install "$scripts/list-gpus.sh" "$llvm/bin/amdgpu-arch"
ln -s ../lib/llvm/bin/amdgpu-arch "$out/bin/rocm_agent_enumerator"

# The libraries that the programs load. They stay out of the prefix's lib, where users' programs would find them.
for library in libLLVM.so.19.1 libclang-cpp.so.19.1 libbsd.so.0 libedit.so.2 libffi.so.8 libicudata.so.72 \
  libicuuc.so.72 liblzma.so.5 libmd.so.0 libtinfo.so.6 libxml2.so.2 libz.so.1 libz3.so.4 libzstd.so.1; do
  file=$(find "$llvm_debs/lib/$arch" "$llvm_debs/usr/lib/$arch" -name "$library")
  install -m 644 "$file" "$llvm/lib"
done
# A RUNPATH serves only the file that has it, so each library that loads another needs its own.
for library in libbsd.so.0 libedit.so.2 libicuuc.so.72 libxml2.so.2; do
  patchelf --set-rpath "\$ORIGIN" "$llvm/lib/$library"
done

# clang's own headers, and the part of compiler-rt that every HIP program is linked with.
cp -r "$from/lib/clang/19/include" "$llvm/lib/clang/19"
for file in libclang_rt.builtins-x86_64.a clang_rt.crtbegin-x86_64.o clang_rt.crtend-x86_64.o; do
  cp "$from/lib/clang/19/lib/linux/$file" "$llvm/lib/clang/19/lib/linux"
done

# What compiling and linking take of the C and C++ libraries. Nothing here is loaded at run time.
cd "$sysroot_debs" || exit
gcc=usr/lib/gcc/$arch/12
cp -rL --parents --no-preserve=mode -t "$llvm/sysroot" usr/include \
  "lib/$arch/libc.so.6" "lib/$arch/libm.so.6" "lib/$arch/libmvec.so.1" "lib/$arch/libgcc_s.so.1" \
  "usr/lib/$arch"/*crt*.o "usr/lib/$arch/libc.so" "usr/lib/$arch/libc_nonshared.a" "usr/lib/$arch/libm.so" \
  "usr/lib/$arch/libdl.a" "usr/lib/$arch/libpthread.a" "usr/lib/$arch/librt.a" "usr/lib/$arch/libutil.a" \
  "$gcc"/crt*.o "$gcc"/libgcc* "$gcc/libstdc++.so" "$gcc/libstdc++fs.a"
install -D "lib/$arch/ld-linux-x86-64.so.2" "$llvm/sysroot/lib64/ld-linux-x86-64.so.2"

for copyright in "$llvm_debs"/usr/share/doc/*/copyright "$sysroot_debs"/usr/share/doc/*/copyright; do
  package=$(basename "$(dirname "$copyright")")
  install -D -m 644 "$copyright" "$out/share/doc/hip-clang/$package.copyright"
done
