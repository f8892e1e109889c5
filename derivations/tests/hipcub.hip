// Applies one of hipCUB's operators on the host. Then it sums 1 to 64 in one block of the GPU, or else prints the name of the error.
#include <cstdio>
#include <hip/hip_runtime.h> // This defines the platform that hipCUB's headers choose by.
#include <hipcub/block/block_reduce.hpp>
#include <hipcub/thread/thread_operators.hpp>
#include <hipcub/util_type.hpp>

constexpr int threads = 64;

__global__ void sum_block(int *result) {
    using Reduce = hipcub::BlockReduce<int, threads>;
    __shared__ Reduce::TempStorage scratch;
    const int sum = Reduce(scratch).Sum(static_cast<int>(threadIdx.x) + 1);
    if (threadIdx.x == 0) *result = sum;
}

static hipError_t run() {
    int *sum;
    if (hipError_t error = hipHostMalloc(&sum, sizeof *sum)) return error;
    sum_block<<<dim3(1), dim3(threads)>>>(sum);
    if (hipError_t error = hipGetLastError()) return error;
    if (hipError_t error = hipDeviceSynchronize()) return error;
    std::printf("device: %d\n", *sum);
    return hipSuccess;
}

int main() {
    using Entry = hipcub::KeyValuePair<int, int>;
    const Entry largest = hipcub::ArgMax()(Entry(0, 4), Entry(1, 9));
    std::printf("host: %d at %d\n", largest.value, largest.key);
    if (hipError_t error = run()) std::puts(hipGetErrorName(error));
}
