// Keeps a matrix's index base in rocSPARSE, and reads it back.
#include <hipsparse/hipsparse.h>

#include <cstdio>

int main() {
    hipsparseMatDescr_t matrix;
    if (hipsparseCreateMatDescr(&matrix)) return 1;
    int before = hipsparseGetMatIndexBase(matrix);
    if (hipsparseSetMatIndexBase(matrix, HIPSPARSE_INDEX_BASE_ONE)) return 1;
    std::printf("base %d, then %d\n", before, hipsparseGetMatIndexBase(matrix));
}
