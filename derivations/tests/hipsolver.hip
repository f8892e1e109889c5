// hipSOLVER refuses the null handle.
#include <hipsolver/hipsolver.h>

#include <cstdio>

int main() {
    int size;
    auto status = hipsolverSpotrf_bufferSize(nullptr, HIPSOLVER_FILL_MODE_UPPER, 0, nullptr, 1, &size);
    std::puts(status == HIPSOLVER_STATUS_NOT_INITIALIZED ? "not initialized" : "another status");
}
