// Prints the library's version, and its word for a status.
#include <rccl/rccl.h>

#include <cstdio>

int main() {
    int version = 0;
    if (ncclGetVersion(&version)) return 1;
    std::printf("%d: %s\n", version, ncclGetErrorString(ncclInvalidArgument));
}
