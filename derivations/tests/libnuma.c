// Counts the bits of a mask, which needs no NUMA hardware.
#include <numa.h>
#include <stdio.h>

int main(void) {
    struct bitmask *mask = numa_bitmask_alloc(128);
    numa_bitmask_setbit(mask, 3);
    numa_bitmask_setbit(mask, 100);
    printf("%u of %u\n", numa_bitmask_weight(mask), 8 * numa_bitmask_nbytes(mask));
    numa_bitmask_free(mask);
}
