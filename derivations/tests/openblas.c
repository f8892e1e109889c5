// Squares a matrix.
#include <openblas/cblas.h>
#include <stdio.h>

int main(void) {
    const double a[] = {1, 2, 3, 4};
    double square[4] = {0};
    cblas_dgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, 2, 2, 2, 1, a, 2, a, 2, 0, square, 2);
    printf("%g %g %g %g\n", square[0], square[1], square[2], square[3]);
}
