// Prints the library's version. Then it prints the transform of a constant from the GPU, or else the name of the error.
#include <hip/hip_runtime.h>
#include <rocfft/rocfft.h>

#include <cstdio>

int main() {
    char version[100];
    if (rocfft_get_version_string(version, sizeof version)) return 1;
    std::printf("rocFFT %.6s\n", version);

    const size_t length = 8;
    float2 *signal;
    if (hipError_t error = hipHostMalloc(&signal, length * sizeof *signal)) {
        std::puts(hipGetErrorName(error));
        return 0;
    }
    for (size_t i = 0; i < length; i++) signal[i] = {1, 0};
    void *buffers[] = {signal};
    rocfft_plan plan;
    if (rocfft_setup()) return 1;
    if (rocfft_plan_create(&plan, rocfft_placement_inplace, rocfft_transform_type_complex_forward,
                           rocfft_precision_single, 1, &length, 1, nullptr)) return 1;
    if (rocfft_execute(plan, buffers, nullptr, nullptr)) return 1;
    if (hipDeviceSynchronize()) return 1;
    std::printf("device: %g\n", signal[0].x);
}
