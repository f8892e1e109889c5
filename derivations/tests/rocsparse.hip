// Prints what the library says of an unknown index base.
// Then it prints the row pointers that the GPU makes of some row indices, or else the name of the error.
#include <hip/hip_runtime.h>
#include <rocsparse/rocsparse.h>

#include <cstdio>

int main() {
    rocsparse_mat_descr matrix;
    if (rocsparse_create_mat_descr(&matrix)) return 1;
    std::puts(rocsparse_get_status_name(rocsparse_set_mat_index_base(matrix, rocsparse_index_base(7))));

    rocsparse_int *rows;
    if (hipError_t error = hipHostMalloc(&rows, 6 * sizeof *rows)) {
        std::puts(hipGetErrorName(error));
        return 0;
    }
    for (int i = 0; i < 3; i++) rows[i] = i / 2;
    rocsparse_int *pointers = rows + 3;
    rocsparse_handle handle;
    if (rocsparse_create_handle(&handle)) return 1;
    if (rocsparse_coo2csr(handle, rows, 3, 2, pointers, rocsparse_index_base_zero)) return 1;
    if (hipDeviceSynchronize()) return 1;
    std::printf("device: %d %d %d\n", pointers[0], pointers[1], pointers[2]);
}
