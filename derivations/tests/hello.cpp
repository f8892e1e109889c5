// Throws and catches an exception, which takes the headers, the start-up files and the unwinder.
#include <iostream>
#include <stdexcept>
#include <string>

int main() {
    try {
        throw std::runtime_error("hello from clang " + std::to_string(__clang_major__));
    } catch (const std::exception &error) {
        std::cout << "caught: " << error.what() << '\n';
    }
}
