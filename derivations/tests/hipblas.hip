// rocBLAS refuses the null handle, and hipBLAS translates its status.
#include <hipblas/hipblas.h>

#include <cstdio>

int main() {
    std::puts(hipblasStatusToString(hipblasSetPointerMode(nullptr, HIPBLAS_POINTER_MODE_HOST)));
}
