// Compresses and restores a text, and prints it after the format's magic number.
#include <bzlib.h>
#include <stdio.h>

int main(void) {
    char original[] = "123456789", packed[128], text[16] = {0};
    unsigned packed_size = sizeof packed, size = sizeof text;
    BZ2_bzBuffToBuffCompress(packed, &packed_size, original, 9, 9, 0, 0);
    BZ2_bzBuffToBuffDecompress(text, &size, packed, packed_size, 0, 0);
    printf("%.4s %s\n", packed, text);
}
