#include "html_parts.h"
#include "json.h"

#include <string.h>
#include <zlib.h>

/* As base64 and with the rest of the page, this is under 5 MB. */
#define MOST_BYTES 3400000

/* More rows than this make the page slow to open. Fewer than that would gain nothing. */
#define MOST_ROWS 20000
#define FEWEST_ROWS 500

/* Higher levels take three times as long, for a tenth of the size. */
#define LEVEL 4

bool rw_page_cuts(const ProtobufCFieldDescriptor *field)
{
    static const char *const whole[] = {"findings", "gaps", "hosts", "ranks", "attempts"};
    for (size_t i = 0; i < RW_COUNT_OF(whole); i++)
        if (strcmp(field->name, whole[i]) == 0)
            return false;
    return field->label == PROTOBUF_C_LABEL_REPEATED;
}

static struct rw_page_data pack(Rw__Report report, size_t most_rows)
{
    for (unsigned i = 0; i < rw__report__descriptor.n_fields; i++) {
        const ProtobufCFieldDescriptor *field = &rw__report__descriptor.fields[i];
        size_t *count = (size_t *)((char *)&report + field->quantifier_offset);
        if (rw_page_cuts(field) && *count > most_rows)
            *count = most_rows;
    }
    struct rw_page_data data = {.most_rows = most_rows};
    char *json = NULL;
    size_t length = 0;
    FILE *stream = open_memstream(&json, &length);
    if (!stream)
        return data;
    rw_json_for_page(&report.base, stream);
    bool written = !ferror(stream);
    written &= fclose(stream) == 0;
    uLongf size = compressBound(length);
    unsigned char *bytes = rw_calloc(size, 1);
    if (written && compress2(bytes, &size, (const Bytef *)json, length, LEVEL) == Z_OK)
        data = (struct rw_page_data){bytes, size, most_rows};
    else
        free(bytes);
    free(json);
    return data;
}

struct rw_page_data rw_page_data(const Rw__Report *report)
{
    struct rw_page_data data = pack(*report, MOST_ROWS);
    while (data.size > MOST_BYTES && data.most_rows > FEWEST_ROWS) {
        free(data.bytes);
        data = pack(*report, data.most_rows / 4);
    }
    return data;
}

void rw_put_base64(const unsigned char *bytes, size_t size, FILE *out)
{
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    for (size_t at = 0; at < size; at += 3) {
        uint32_t group = 0;
        for (size_t i = 0; i < 3; i++)
            group = group << 8 | (at + i < size ? bytes[at + i] : 0);
        for (size_t i = 0; i < 4; i++)
            fputc_unlocked(at + i <= size ? digits[group >> (18 - 6 * i) & 63] : '=', out);
    }
}
