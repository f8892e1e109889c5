// Sorts four numbers on Thrust's host back end. Then it sums them on the GPU, or else prints the name of the error.
#include <thrust/device_vector.h>
#include <thrust/execution_policy.h>
#include <thrust/reduce.h>
#include <thrust/sort.h>

#include <cstdio>

int main() {
    int numbers[] = {5, 1, 3, 2};
    thrust::sort(thrust::host, numbers, numbers + 4);
    std::printf("host: %d %d %d %d\n", numbers[0], numbers[1], numbers[2], numbers[3]);

    int devices;
    if (hipError_t error = hipGetDeviceCount(&devices)) {
        std::puts(hipGetErrorName(error));
        return 0;
    }
    const thrust::device_vector<int> on_device(numbers, numbers + 4);
    std::printf("device: %d\n", thrust::reduce(on_device.begin(), on_device.end()));
}
