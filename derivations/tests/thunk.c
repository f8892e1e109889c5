// Prints the status of opening the kernel's driver.
#include <hsakmt/hsakmt.h>
#include <stdio.h>

int main(void) { printf("%d\n", hsaKmtOpenKFD()); }
