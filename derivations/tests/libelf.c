// Reads this program's own ELF header, and the name of the section that holds the sections' names.
#include <fcntl.h>
#include <libelf.h>
#include <stdio.h>

int main(void) {
    elf_version(EV_CURRENT);
    Elf *elf = elf_begin(open("/proc/self/exe", O_RDONLY), ELF_C_READ, NULL);
    const Elf64_Ehdr *header = elf64_getehdr(elf);
    const Elf64_Shdr *names = elf64_getshdr(elf_getscn(elf, header->e_shstrndx));
    printf("machine %d, names in %s\n", header->e_machine, elf_strptr(elf, header->e_shstrndx, names->sh_name));
}
