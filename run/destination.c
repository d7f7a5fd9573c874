#include "run/destination.h"

#include <stdio.h>
#include <sys/stat.h>

bool destination_holds_other_content(const char *path, const char *opening)
{
    struct stat status;
    if (stat(path, &status) || !S_ISREG(status.st_mode) || !status.st_size)
        return false;
    FILE *file = fopen(path, "rbe");
    if (!file)
        return true;
    while (*opening && getc(file) == (unsigned char)*opening)
        opening++;
    fclose(file);
    return *opening != '\0';
}
