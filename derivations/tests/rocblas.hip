// Prints the library's version. Then it prints a matrix product from the GPU, or else the name of the error.
#include <hip/hip_runtime.h>
#include <rocblas/rocblas.h>

#include <cstdio>

int main() {
    char version[100];
    if (rocblas_get_version_string(version, sizeof version)) return 1;
    std::printf("rocBLAS %.5s\n", version);

    float *a;
    if (hipError_t error = hipHostMalloc(&a, 8 * sizeof *a)) {
        std::puts(hipGetErrorName(error));
        return 0;
    }
    for (int i = 0; i < 4; i++) a[i] = i + 1;
    float *square = a + 4;
    const float one = 1, zero = 0;
    const auto plain = rocblas_operation_none;
    rocblas_handle handle;
    if (rocblas_create_handle(&handle)) return 1;
    if (rocblas_sgemm(handle, plain, plain, 2, 2, 2, &one, a, 2, a, 2, &zero, square, 2)) return 1;
    if (hipDeviceSynchronize()) return 1;
    std::printf("device: %g %g %g %g\n", square[0], square[1], square[2], square[3]);
}
