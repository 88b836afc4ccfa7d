/* make_manual FOLDER: run by the build, in this folder. */
#include "alloc.h"
#include "manual.h"

#include <err.h>

void rw_put_part(const char *path, FILE *out)
{
    FILE *part = fopen(path, "re");
    if (!part)
        err(1, "cannot read %s", path);
    for (int byte; (byte = fgetc(part)) != EOF;)
        fputc(byte, out);
    fclose(part);
}

/* Takes `path`. */
static FILE *create(char *path)
{
    FILE *out = fopen(path, "we");
    if (!out)
        err(1, "cannot write %s", path);
    free(path);
    return out;
}

static void finish(FILE *out)
{
    if (ferror(out) || fclose(out) != 0)
        err(1, "cannot write the manual");
}

int main(int argc, char **argv)
{
    if (argc != 2)
        errx(2, "usage: make_manual FOLDER");
    RW_EACH_COMMAND (command) {
        FILE *out = create(rw_format("%s/man/man1/rankwatch-%s.1", argv[1], command->name));
        rw_put_command_page(command, out);
        finish(out);
    }
    static const struct {
        const char *file;
        void (*put)(FILE *out);
    } others[] = {
        {"man/man1/rankwatch.1", rw_put_main_page},
        {"man/man5/rankwatch.conf.5", rw_put_config_page},
        {"rankwatch", rw_put_completion},
    };
    for (size_t i = 0; i < RW_COUNT_OF(others); i++) {
        FILE *out = create(rw_format("%s/%s", argv[1], others[i].file));
        others[i].put(out);
        finish(out);
    }
    return 0;
}
