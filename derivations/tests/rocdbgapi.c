// Prints the name of the architecture that ELF calls 0x4c, and disassembles one of its instructions.
#include <amd-dbgapi/amd-dbgapi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// The library wants every callback, but calls these only for a process that it is attached to.
#define UNUSED(member) (__typeof__(((amd_dbgapi_callbacks_t *)0)->member))abort

int main(void) {
    amd_dbgapi_callbacks_t callbacks = {
        .allocate_memory = malloc,
        .deallocate_memory = free,
        .client_process_get_info = UNUSED(client_process_get_info),
        .insert_breakpoint = UNUSED(insert_breakpoint),
        .remove_breakpoint = UNUSED(remove_breakpoint),
        .xfer_global_memory = UNUSED(xfer_global_memory),
        .log_message = UNUSED(log_message),
    };
    if (amd_dbgapi_initialize(&callbacks)) return 1;

    amd_dbgapi_architecture_id_t architecture;
    if (amd_dbgapi_get_architecture(0x4c, &architecture)) return 1;
    char *name;
    if (amd_dbgapi_architecture_get_info(architecture, AMD_DBGAPI_ARCHITECTURE_INFO_NAME, sizeof name, &name)) return 1;

    const uint32_t instruction = 0xbf810000;
    amd_dbgapi_size_t size = sizeof instruction;
    char *text;
    if (amd_dbgapi_disassemble_instruction(architecture, 0, &size, &instruction, &text, NULL, NULL)) return 1;
    printf("%s: %s\n", strstr(name, "gfx"), text);
}
