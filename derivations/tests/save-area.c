// Prints the sizes that the thunk gives a queue's save area and control stack, on a gfx1151 with 40 compute units.
// The thunk's functions are static, so its sources are included. They read ./properties in place of the kernel's file.
#include <stdio.h>

#define fopen(path, mode) fopen("properties", mode)
#include "topology.c"
#include "queues.c"

int main(void) {
    static HsaSystemProperties system_properties = {.NumNodes = 1};
    static node_props_t gpu = {.node = {.NumFComputeCores = 80, .NumSIMDPerCU = 2, .NumXcc = 1, .LDSSizeInKB = 64}};
    static uint32_t sysfs_node = 1;
    static struct queue queue = {.gfxv = 0x0b0501};

    g_system = &system_properties;
    g_props = &gpu;
    map_user_to_sysfs_node_id = &sysfs_node;
    map_user_to_sysfs_node_id_size = 1;
    kfd_open_count = 1;
    PAGE_SIZE = 4096;

    if (!update_ctx_save_restore_size(0, &queue)) return 1;
    printf("%u %u\n", queue.ctx_save_restore_size, queue.ctl_stack_size);
}
