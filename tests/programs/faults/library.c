// A library that needs no linker, and whose first function calls its argument.

__attribute__((visibility("hidden"))) void in_library(void (*callback)(void)) {
#ifdef ENDLESS
    // DW_CFA_def_cfa_expression, with a DW_OP_skip that leads to itself.
    __asm__ volatile(".cfi_escape 0x0f, 3, 0x2f, 0xfd, 0xff");
#endif
    callback();
    __asm__ volatile("");
}

// These make it pass for an allocator.
void *malloc(unsigned long size) {
    return (void *)size;
}

void free(void *block) {
}
