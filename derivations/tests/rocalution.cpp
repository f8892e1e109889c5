// Prints the dot product of a vector with itself.
#include <rocalution/rocalution.hpp>

#include <cstdio>
#include <iostream>

int main() {
    // The library describes the machine on this stream.
    std::cout.setstate(std::ios::failbit);
    if (rocalution::init_rocalution()) return 1;
    rocalution::LocalVector<double> vector;
    vector.Allocate("threes", 4);
    vector.SetValues(3);
    std::printf("%g\n", vector.Dot(vector));
}
