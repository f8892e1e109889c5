// Reads a counting iterator on the host. Then it sums 1 to 100 on the GPU, or else prints the name of the error.
#include <cstdio>
#include <rocprim/device/device_reduce.hpp>
#include <rocprim/iterator/counting_iterator.hpp>

static hipError_t run(rocprim::counting_iterator<int> numbers) {
    int *sum;
    void *scratch;
    size_t scratch_size = 0;
    if (hipError_t error = hipHostMalloc(&sum, sizeof *sum)) return error;
    if (hipError_t error = rocprim::reduce(nullptr, scratch_size, numbers, sum, 100)) return error;
    if (hipError_t error = hipMalloc(&scratch, scratch_size)) return error;
    if (hipError_t error = rocprim::reduce(scratch, scratch_size, numbers, sum, 100)) return error;
    if (hipError_t error = hipDeviceSynchronize()) return error;
    std::printf("device: %d\n", *sum);
    return hipSuccess;
}

int main() {
    const rocprim::counting_iterator<int> numbers(1);
    std::printf("host: %d\n", numbers[99]);
    if (hipError_t error = run(numbers)) std::puts(hipGetErrorName(error));
}
