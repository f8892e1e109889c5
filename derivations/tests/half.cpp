// Prints a third, rounded to half precision, and the largest finite value.
#include <half/half.hpp>
#include <iostream>

int main() {
    using half_float::half;
    std::cout << half(1.0f) / half(3.0f) << ' ' << std::numeric_limits<half>::max() << '\n';
}
