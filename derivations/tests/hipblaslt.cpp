// Describes a matrix, and reads its number of columns back.
#include <hipblaslt/hipblaslt.h>

#include <cstdio>

int main() {
    hipblasLtMatrixLayout_t layout;
    if (hipblasLtMatrixLayoutCreate(&layout, HIP_R_32F, 2, 3, 2)) return 1;
    uint64_t columns = 0;
    size_t written;
    if (hipblasLtMatrixLayoutGetAttribute(layout, HIPBLASLT_MATRIX_LAYOUT_COLS, &columns, sizeof columns, &written)) return 1;
    std::printf("%d columns\n", int(columns));
}
