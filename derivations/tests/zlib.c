// Compresses and restores a text, and prints it with its checksum.
#include <stdio.h>
#include <zlib.h>

int main(void) {
    unsigned char packed[64], text[16] = {0};
    uLongf packed_size = sizeof packed, size = sizeof text;
    compress(packed, &packed_size, (const Bytef *)"123456789", 9);
    uncompress(text, &size, packed, packed_size);
    printf("%s %08lx\n", (char *)text, crc32(0, text, size));
}
