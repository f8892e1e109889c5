// Prints the library's own name for a status.
#include <rocm_smi/rocm_smi.h>
#include <stdio.h>
#include <string.h>

int main(void) {
    const char *text = "";
    rsmi_status_string(RSMI_STATUS_SUCCESS, &text);
    printf("%.*s\n", (int)strcspn(text, ":"), text);
}
