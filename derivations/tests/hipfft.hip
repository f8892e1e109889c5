// Prints the version of the rocFFT that the library loaded.
#include <hipfft/hipfft.h>

#include <cstdio>

int main() {
    int version = 0;
    if (hipfftGetVersion(&version)) return 1;
    std::printf("rocFFT %d\n", version);
}
