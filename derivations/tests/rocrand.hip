// Prints the library's version, and the first numbers of the Philox engine for a seed of zero, computed on the host.
// Then it asks the library's generator for the same numbers on the GPU, or else prints the name of the error.
#include <hip/hip_runtime.h>
#include <rocrand/rocrand.h>
#include <rocrand/rocrand_kernel.h>

#include <cstdio>

int main() {
    int version = 0;
    if (rocrand_get_version(&version)) return 1;
    std::printf("version %d\n", version);

    rocrand_state_philox4x32_10 state;
    rocrand_init(0, 0, 0, &state);
    const uint4 first = rocrand4(&state);
    std::printf("host: %08x %08x %08x %08x\n", first.x, first.y, first.z, first.w);

    unsigned *numbers;
    if (hipError_t error = hipHostMalloc(&numbers, 4 * sizeof *numbers)) {
        std::puts(hipGetErrorName(error));
        return 0;
    }
    rocrand_generator generator;
    if (rocrand_create_generator(&generator, ROCRAND_RNG_PSEUDO_PHILOX4_32_10)) return 1;
    if (rocrand_set_seed(generator, 0)) return 1;
    if (rocrand_generate(generator, numbers, 4)) return 1;
    if (hipDeviceSynchronize()) return 1;
    std::printf("device: %08x %08x %08x %08x\n", numbers[0], numbers[1], numbers[2], numbers[3]);
}
