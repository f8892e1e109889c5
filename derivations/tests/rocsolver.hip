// rocSOLVER refuses the null handle, and rocBLAS names the status.
#include <rocsolver/rocsolver.h>

#include <cstdio>

int main() {
    std::puts(rocblas_status_to_string(rocsolver_spotrf(nullptr, rocblas_fill_upper, 0, nullptr, 1, nullptr)));
}
