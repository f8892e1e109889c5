// Describes a tensor, and asks for its size.
#include <miopen/miopen.h>

#include <cstdio>

int main() {
    miopenTensorDescriptor_t tensor;
    if (miopenCreateTensorDescriptor(&tensor)) return 1;
    if (miopenSet4dTensorDescriptor(tensor, miopenFloat, 2, 3, 4, 5)) return 1;
    size_t bytes = 0;
    if (miopenGetTensorNumBytes(tensor, &bytes)) return 1;
    std::printf("%zu bytes\n", bytes);
}
