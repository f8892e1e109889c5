// Prints the name of the first OpenCL platform, and whether it has a GPU.
#define CL_TARGET_OPENCL_VERSION 220
#include <CL/cl.h>
#include <stdio.h>

int main(void) {
    cl_platform_id platform;
    if (clGetPlatformIDs(1, &platform, NULL)) return 1;
    char name[64];
    if (clGetPlatformInfo(platform, CL_PLATFORM_NAME, sizeof name, name, NULL)) return 1;
    puts(name);

    cl_device_id device;
    puts(clGetDeviceIDs(platform, CL_DEVICE_TYPE_GPU, 1, &device, NULL) ? "no GPU" : "a GPU");
}
