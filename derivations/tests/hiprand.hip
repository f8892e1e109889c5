// Prints the version of the rocRAND that the library loaded.
// Then it prints Philox's first number for a seed of zero, computed on the GPU, or else the name of the error.
#include <hip/hip_runtime.h>
#include <hiprand/hiprand.h>

#include <cstdio>

int main() {
    int version = 0;
    if (hiprandGetVersion(&version)) return 1;
    std::printf("rocRAND %d\n", version);

    unsigned *numbers;
    if (hipError_t error = hipHostMalloc(&numbers, 4 * sizeof *numbers)) {
        std::puts(hipGetErrorName(error));
        return 0;
    }
    hiprandGenerator_t generator;
    if (hiprandCreateGenerator(&generator, HIPRAND_RNG_PSEUDO_PHILOX4_32_10)) return 1;
    if (hiprandSetPseudoRandomGeneratorSeed(generator, 0)) return 1;
    if (hiprandGenerate(generator, numbers, 4)) return 1;
    if (hipDeviceSynchronize()) return 1;
    std::printf("device: %08x\n", numbers[0]);
}
