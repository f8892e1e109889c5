// Names the vendor of a format modifier, and offers libdrm_amdgpu a file that is not a GPU.
#include <amdgpu.h>
#include <drm_fourcc.h>
#include <stdio.h>
#include <stdlib.h>
#include <xf86drm.h>

int main(void) {
    uint32_t major, minor;
    amdgpu_device_handle device;
    int failed = amdgpu_device_initialize(0, &major, &minor, &device);
    char *vendor = drmGetFormatModifierVendor(AMD_FMT_MOD);
    printf("%s %s\n", vendor, failed ? "refused" : "accepted");
    free(vendor);
}
