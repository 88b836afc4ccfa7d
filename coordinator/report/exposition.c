#include "exposition.h"

#include "format.h"
#include "words.h"

#include <math.h>
#include <stdbool.h>
#include <string.h>

#define MAX_LABEL_BYTES 128

struct sample {
    char *labels;
    double value;
};

struct rw_family {
    const char *name;
    const char *help;
    RW_VECTOR(struct sample) samples;
    struct rw_map index; /* by labels, to one more than the sample's place */
};

/* Takes `labels`, and returns them with one more. A value that is cut ends in its hash, so that
 * two long ones stay apart. */
static char *add_label(char *labels, const char *name, const char *value)
{
    if (!value)
        return labels;
    char *text = rw_printable(value, MAX_LABEL_BYTES), escaped[2 * MAX_LABEL_BYTES + 16];
    size_t used = 0;
    for (const char *letter = text; *letter; letter++) {
        if (*letter == '"' || *letter == '\\')
            escaped[used++] = '\\';
        escaped[used++] = *letter;
    }
    escaped[used] = '\0';
    if (strlen(value) > MAX_LABEL_BYTES)
        snprintf(escaped + used, sizeof(escaped) - used, "...%08x",
                 (uint32_t)rw_mix_text(0, value));
    char *longer = rw_format("%s%s%s=\"%s\"", labels, *labels ? "," : "", name, escaped);
    free(text);
    free(labels);
    return longer;
}

void rw_expose(struct rw_exposition *exposition, const char *name, const char *help,
               struct rw_labels labels, double value)
{
    if (!isfinite(value))
        return;
    struct rw_family *family = rw_map_get(&exposition->family_index, rw_mix_text(0, name));
    if (!family) {
        family = rw_calloc(1, sizeof(*family));
        family->name = name;
        family->help = help;
        RW_PUSH(exposition->families, family);
        rw_map_put(&exposition->family_index, rw_mix_text(0, name), family);
    }
    char *text = add_label(rw_strdup(""), "job_name", exposition->job_name);
    for (size_t i = 0; i < RW_COUNT_OF(labels.words) && labels.words[i]; i += 2)
        text = add_label(text, labels.words[i], labels.words[i + 1]);
    uintptr_t place = (uintptr_t)rw_map_get(&family->index, rw_mix_text(0, text));
    if (place && family->samples.items) {
        family->samples.items[place - 1].value += value;
        free(text);
        return;
    }
    RW_PUSH(family->samples, (struct sample){text, value});
    rw_map_put(&family->index, rw_mix_text(0, text), (void *)(uintptr_t)family->samples.count);
}

void rw_expose_verdict(struct rw_exposition *exposition, const char *name, const char *help,
                       const char *verdict)
{
    for (size_t i = 0; i < RW_VERDICT_COUNT; i++)
        rw_expose(exposition, name, help, RW_LABELS("verdict", rw_verdicts[i]),
                  strcmp(verdict, rw_verdicts[i]) == 0);
}

static void print_family(struct rw_family *family, FILE *out)
{
    const char *last_word = strrchr(family->name, '_');
    bool counter = last_word && strcmp(last_word, "_total") == 0;
    fprintf(out, "# HELP rankwatch_%s %s\n# TYPE rankwatch_%s %s\n", family->name, family->help,
            family->name, counter ? "counter" : "gauge");
    for (size_t i = 0; i < family->samples.count; i++) {
        struct sample *sample = &family->samples.items[i];
        bool labelled = *sample->labels;
        fprintf(out, "rankwatch_%s%s%s%s %.*g\n", family->name, labelled ? "{" : "", sample->labels,
                labelled ? "}" : "", sample->value == floor(sample->value) ? 17 : 9, sample->value);
        free(sample->labels);
    }
    free(family->samples.items);
    rw_map_clear(&family->index, NULL);
    free(family);
}

void rw_exposition_print(struct rw_exposition *exposition, FILE *out)
{
    for (size_t i = 0; i < exposition->families.count; i++)
        print_family(exposition->families.items[i], out);
    free(exposition->families.items);
    rw_map_clear(&exposition->family_index, NULL);
    *exposition = (struct rw_exposition){0};
}
