// Computes y = 2x + y on the GPU and prints y, or else the name of the error.
#include <hip/hip_runtime.h>

#include <cstdio>

__global__ void saxpy(float a, const float *x, float *y) { y[threadIdx.x] += a * x[threadIdx.x]; }

static hipError_t run() {
    constexpr int count = 4;
    float *x, *y;
    if (hipError_t error = hipHostMalloc(&x, count * sizeof *x)) return error;
    if (hipError_t error = hipHostMalloc(&y, count * sizeof *y)) return error;
    for (int i = 0; i < count; i++) {
        x[i] = i + 1;
        y[i] = 10 * (i + 1);
    }
    saxpy<<<1, count>>>(2, x, y);
    if (hipError_t error = hipGetLastError()) return error;
    if (hipError_t error = hipDeviceSynchronize()) return error;
    std::printf("%g %g %g %g\n", y[0], y[1], y[2], y[3]);
    return hipSuccess;
}

int main() {
    if (hipError_t error = run()) std::puts(hipGetErrorName(error));
}
