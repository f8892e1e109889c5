// Compresses and restores a text, and prints it with its checksum.
#include <inttypes.h>
#include <lzma.h>
#include <stdio.h>

int main(void) {
    uint8_t packed[128], text[16] = {0};
    size_t packed_size = 0, read = 0, size = 0;
    uint64_t memory_limit = UINT64_MAX;
    const uint8_t *original = (const uint8_t *)"123456789";
    if (lzma_easy_buffer_encode(0, LZMA_CHECK_CRC64, NULL, original, 9, packed, &packed_size, sizeof packed)) return 1;
    if (lzma_stream_buffer_decode(&memory_limit, 0, NULL, packed, &read, packed_size, text, &size, sizeof text)) return 1;
    printf("%s %016" PRIx64 "\n", (char *)text, lzma_crc64(text, size, 0));
}
