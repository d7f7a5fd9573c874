#include "parser/shipped.h"

#include <string.h>

/* Made by the Makefile: each file's name and then its text, as strings, and an empty string at the end. */
extern const char shipped_blocks[];

ShippedFileVec shipped_files(Arena *arena)
{
    ShippedFileVec files = {0};
    for (const char *name = shipped_blocks; *name;) {
        const char *text = strchr(name, '\0') + 1;
        vec_push(arena, &files, (ShippedFile){name, text});
        name = strchr(text, '\0') + 1;
    }
    return files;
}
