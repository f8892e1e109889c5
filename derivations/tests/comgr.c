// Says whether comgr has the description of each of some targets.
#include <amd_comgr/amd_comgr.h>
#include <stdio.h>

static const char *knows(const char *target) {
    char name[64];
    amd_comgr_metadata_node_t metadata;
    snprintf(name, sizeof name, "amdgcn-amd-amdhsa--%s", target);
    return amd_comgr_get_isa_metadata(name, &metadata) == AMD_COMGR_STATUS_SUCCESS ? "yes" : "no";
}

int main(void) {
    printf("gfx942: %s, gfx950: %s, ", knows("gfx942"), knows("gfx950"));
    printf("gfx1151: %s, gfx1201: %s\n", knows("gfx1151"), knows("gfx1201"));
}
