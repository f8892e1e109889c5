// Prints the dot product of a vector with itself.
#include <rocalution/rocalution.hpp>

#include <cstdio>

int main() {
    rocalution::LocalVector<double> vector;
    vector.Allocate("threes", 4);
    vector.SetValues(3);
    std::printf("%g\n", vector.Dot(vector));
}
