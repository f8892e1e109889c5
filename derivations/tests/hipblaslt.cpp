// Describes a batch of matrices, and reads their number back.
#include <hipblaslt/hipblaslt.h>

#include <cstdio>

int main() {
    hipblasLtMatrixLayout_t layout;
    if (hipblasLtMatrixLayoutCreate(&layout, HIP_R_32F, 2, 2, 2)) return 1;
    const auto attribute = HIPBLASLT_MATRIX_LAYOUT_BATCH_COUNT;
    const int32_t given = 3;
    if (hipblasLtMatrixLayoutSetAttribute(layout, attribute, &given, sizeof given)) return 1;
    int32_t count = 0;
    size_t written;
    if (hipblasLtMatrixLayoutGetAttribute(layout, attribute, &count, sizeof count, &written)) return 1;
    std::printf("%d matrices\n", count);
}
