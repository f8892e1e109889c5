// Compresses and restores a text, and prints it after the library's version.
#include <stdio.h>
#include <zstd.h>

int main(void) {
    char packed[64], text[16] = {0};
    size_t packed_size = ZSTD_compress(packed, sizeof packed, "123456789", 9, 3);
    ZSTD_decompress(text, sizeof text, packed, packed_size);
    printf("%u %s\n", ZSTD_versionNumber(), text);
}
