/* Prints, as JSON, whom the baselines blame in a real run.
 *
 * usage: blame_simply DIR */
#include "baselines.h"
#include "journal_reader.h"
#include "recording.h"

#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv)
{
    char *recording = argc == 2 ? rw_recording_find(argv[1]) : NULL;
    if (!recording) {
        fputs("usage: blame_simply DIR, where DIR has a journal\n", stderr);
        return 2;
    }
    struct rw_journal_reader reader = {.frame = baselines_feed, .context = baselines_create()};
    int result = rw_journal_read(&reader, recording);
    printf("{");
    baselines_finish(reader.context);
    printf("}\n");
    free(recording);
    free(reader.failed_path);
    return result < 0;
}
