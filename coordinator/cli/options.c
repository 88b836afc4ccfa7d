#include "options.h"

#include "bounds.h"
#include "environment.h"
#include "journal_writer.h"
#include "say.h"
#include "table.h"

#include <ctype.h>
#include <getopt.h>
#include <string.h>
#include <strings.h>

#define FORMATS "text, json, html, perfetto, metrics or prometheus"

/* Each returns NULL, or what the value should have been. */
typedef const char *parser(const char *text, void *value);

static const char *parse_text(const char *text, void *value)
{
    *(const char **)value = text;
    return *text ? NULL : "not empty";
}

static const char *parse_switch(const char *text, void *value)
{
    *(bool *)value = strcmp(text, "1") == 0;
    return *(bool *)value || strcmp(text, "0") == 0 ? NULL : "0 or 1";
}

static bool parse_number(const char *text, uint64_t *value, uint64_t least, uint64_t most)
{
    char *end;
    *value = strtoull(text, &end, 10);
    return isdigit((unsigned char)*text) && !*end && *value >= least && *value <= most;
}

static const char *parse_port(const char *text, void *value)
{
    return parse_number(text, value, 0, 65535) ? NULL : "a port from 1 to 65535, or 0 for any";
}

static const char *parse_ring_events(const char *text, void *value)
{
    return parse_number(text, value, 256, 1 << 24) ? NULL : "a number from 256 to 16777216";
}

static const char *parse_sample_every(const char *text, void *value)
{
    return parse_number(text, value, 1, 1000000) ? NULL : "a number from 1 to 1000000";
}

static const char *parse_history(const char *text, void *value)
{
    return parse_number(text, value, 2, RW_MAX_HISTORY) ? NULL : "a number from 2 to 100000";
}

static const char *parse_carbon(const char *text, void *value)
{
    return parse_number(text, value, 1, 10000) ? NULL : "a whole number from 1 to 10000";
}

static const char *parse_patterns(const char *text, void *value)
{
    return parse_text(text, value) || strlen(text) > RW_MAX_PATTERN_BYTES
               ? "from 1 to 1024 bytes long"
               : NULL;
}

static const char *parse_gpu_parts(const char *text, void *value)
{
    *(const char **)value = text;
    for (;; text++) {
        char part[8];
        int length = (int)strcspn(text, ",");
        snprintf(part, sizeof(part), "%.*s", length, text);
        if (strcmp(part, "all") != 0 && !rw_gpu_part_off("nccl,cupti,nvtx,nvml", part))
            return "all, or some of nccl, cupti, nvtx and nvml, with commas";
        text += length;
        if (!*text)
            return NULL;
    }
}

static const char *parse_cap(const char *text, void *value)
{
    static const char units[] = "KMGT";
    char *end;
    double bytes = strtod(text, &end);
    const char *unit = *end ? strchr(units, toupper((unsigned char)*end)) : NULL;
    if (unit) {
        bytes *= (double)(1ULL << (10 * (unit - units + 1)));
        end += 1 + (end[1] == 'i');
    }
    if (!isdigit((unsigned char)*text) || (*end && strcasecmp(end, "B") != 0) ||
        bytes < RW_MIN_JOURNAL_CAP || bytes > 0x1p60)
        return "a size of at least 64K, such as 500M or 2G";
    *(uint64_t *)value = (uint64_t)bytes;
    return NULL;
}

static const char *host_and_port(const char *text, uint64_t least_port)
{
    if (strncmp(text, "tcp://", strlen("tcp://")) == 0)
        text += strlen("tcp://");
    const char *colon = strrchr(text, ':');
    uint64_t port;
    return colon && colon > text && !strpbrk(text, " /;") &&
                   parse_number(colon + 1, &port, least_port, 65535)
               ? text
               : NULL;
}

const char *rw_options_address(const char *text)
{
    return host_and_port(text, 1);
}

static const char *parse_coordinator(const char *text, void *value)
{
    *(const char **)value = rw_options_address(text);
    return *(const char **)value ? NULL : "HOST:PORT";
}

static const char *parse_publish(const char *text, void *value)
{
    bool path = strncmp(text, "ipc://", strlen("ipc://")) == 0 && text[strlen("ipc://")];
    *(const char **)value = path ? text : host_and_port(text, 0);
    return *(const char **)value ? NULL : "HOST:PORT or ipc://PATH";
}

static const char *parse_format(const char *text, void *value)
{
    *(const struct rw_format **)value = rw_format_find(text);
    return rw_format_find(text) ? NULL : FORMATS;
}

static const char *parse_diff_format(const char *text, void *value)
{
    bool known = strcmp(text, "text") == 0 || strcmp(text, "json") == 0;
    return known ? parse_format(text, value) : "text or json";
}

static const char *parse_seconds(const char *text, void *value)
{
    char *end;
    double seconds = strtod(text, &end);
    if (!isdigit((unsigned char)*text) || *end || !(seconds >= 0.1 && seconds <= 1e8))
        return "a number of seconds from 0.1 to 100000000";
    *(int64_t *)value = (int64_t)(seconds * RW_SECOND);
    return NULL;
}

static const char *parse_on_hang(const char *text, void *value)
{
    *(bool *)value = strcmp(text, "abort") == 0;
    return *(bool *)value || strcmp(text, "report") == 0 ? NULL : "report or abort";
}

static const char *parse_max_steps(const char *text, void *value)
{
    return parse_number(text, value, 1, 1000000000) ? NULL : "a number from 1 to 1000000000";
}

static const char *parse_warm_up(const char *text, void *value)
{
    if (!parse_number(text, value, 0, 1000000000))
        return "a number from 0 to 1000000000";
    ++*(uint64_t *)value;
    return NULL;
}

static const char *parse_severity(const char *text, void *value)
{
    *(int *)value = strcmp(text, "never") == 0 ? RW_SEVERITY_COUNT : rw_severity_parse(text);
    return *(int *)value >= 0 ? NULL : "low, medium, high, critical or never";
}

#define AT(field) offsetof(struct rw_options, field)

static const struct option_row {
    unsigned commands;
    char letter;
    const char *name;
    const char *argument; /* NULL for a switch */
    const char *variable;
    const char *fallback;
    parser *parse;
    size_t offset;
    const char *help;
} rows[] = {
    {RW_FOR_RUN | RW_FOR_IMPORT, 'o', "output", "DIR", "RANKWATCH_OUTPUT", "rankwatch-out",
     parse_text, AT(folder), "folder for the reports and the journal"},
    {RW_FOR_RUN, 0, "address", "ADDRESS", "RANKWATCH_ADDRESS", NULL, parse_text, AT(address),
     "the address, host name or interface at which the hosts reach this machine; without it "
     "they try all"},
    {RW_FOR_RUN, 0, "port", "PORT", "RANKWATCH_PORT", "0", parse_port, AT(port),
     "the coordinator's TCP port; 0 takes a free one"},
    {RW_FOR_RUN, 0, "max-journal", "SIZE", "RANKWATCH_MAX_JOURNAL", "1G", parse_cap,
     AT(max_journal_bytes), "past this size old detail goes; totals and findings stay"},
    {RW_FOR_RUN, 0, "carbon-intensity", "GRAMS", "RANKWATCH_CARBON_INTENSITY", NULL, parse_carbon,
     AT(carbon_g_per_kwh), "of CO2 for each kWh that the GPUs use; without it, 450"},
    {RW_FOR_RUN, 0, "hang-timeout", "SECONDS", "RANKWATCH_HANG_TIMEOUT", NULL, parse_seconds,
     AT(hang_timeout_ns),
     "report a hang after this long without progress; if not set, it follows the step"},
    {RW_FOR_RUN, 0, "on-hang", "ACTION", "RANKWATCH_ON_HANG", "report", parse_on_hang,
     AT(abort_on_hang), "report, or abort: write the report, end the job and exit with 124"},
    {RW_FOR_RUN | RW_FOR_IMPORT, 0, "warmup-steps", "N", "RANKWATCH_WARMUP_STEPS", NULL,
     parse_warm_up, AT(warm_up_steps),
     "leave the first N steps out of what is measured; 2 if not set"},
    {RW_FOR_RUN | RW_FOR_IMPORT, 0, "max-steps", "N", "RANKWATCH_MAX_STEPS", NULL, parse_max_steps,
     AT(max_steps), "stop measuring after N steps beyond the warm-up; the job goes on"},
    {RW_FOR_RUN | RW_FOR_IMPORT, 0, "max-time", "SECONDS", "RANKWATCH_MAX_TIME", NULL,
     parse_seconds, AT(max_time_ns), "stop measuring this long after the warm-up; the job goes on"},
    {RW_FOR_RUN, 0, "on-finding", "COMMAND", "RANKWATCH_ON_FINDING", NULL, parse_text,
     AT(on_finding), "run this shell command for each finding, which it gets as JSON on stdin"},
    {RW_FOR_RUN, 0, "publish", "ADDRESS", "RANKWATCH_PUBLISH", NULL, parse_publish, AT(publish),
     "publish the findings on this ZeroMQ address too: HOST:PORT or ipc://PATH"},
    {RW_FOR_TOP, 0, "interval", "SECONDS", NULL, NULL, parse_seconds, AT(interval_ns),
     "between snapshots; if not set, 1 on a terminal, and a pipe gets only one"},
    {RW_FOR_TOP, 0, "once", NULL, NULL, NULL, parse_switch, AT(once),
     "print one snapshot as plain text, also on a terminal"},
    {RW_FOR_EXEC, 0, "coordinator", "HOST:PORT", RW_ENV_COORDINATOR, NULL, parse_coordinator,
     AT(coordinator), "where the coordinator listens"},
    {RW_FOR_EXEC, 0, "job", "NAME", RW_ENV_JOB, NULL, parse_text, AT(job),
     "processes with the same name and coordinator share a host's agent"},
    {RW_FOR_RUN | RW_FOR_EXEC | RW_FOR_TOP, 0, "key-file", "FILE", "RANKWATCH_KEY_FILE", NULL,
     parse_text, AT(key_file),
     "the job's key: `run` writes it here, and `exec` and `top ADDRESS` read it"},
    {RW_FOR_RUN | RW_FOR_EXEC | RW_FOR_TOP, 0, "insecure", NULL, "RANKWATCH_INSECURE", NULL,
     parse_switch, AT(insecure), "neither encrypt nor authenticate the links"},
    {RW_FOR_RUN | RW_FOR_EXEC, 0, "ring-events", "N", RW_ENV_RING_EVENTS, NULL, parse_ring_events,
     AT(ring_events),
     "events that a rank can hold for its agent, 16 bytes each; 524288 if not set"},
    {RW_FOR_RUN | RW_FOR_EXEC, 0, "sample-every", "N", RW_ENV_SAMPLE_EVERY, NULL,
     parse_sample_every, AT(sample_every),
     "time each layer and check each tensor in one step of N; if not set, as often as is cheap"},
    {RW_FOR_RUN | RW_FOR_EXEC, 0, "tensors", "PATTERNS", RW_ENV_TENSORS, NULL, parse_patterns,
     AT(tensors),
     "check only the tensors with these names, such as 'blocks.*.weight,head.*', or none"},
    {RW_FOR_RUN | RW_FOR_EXEC, 0, "history", "N", RW_ENV_HISTORY, NULL, parse_history, AT(history),
     "points in each of the report's series; 128 if not set"},
    {RW_FOR_RUN | RW_FOR_EXEC, 0, "no-pytorch", NULL, RW_ENV_NO_PYTORCH, NULL, parse_switch,
     AT(no_pytorch), "leave PyTorch alone"},
    {RW_FOR_RUN | RW_FOR_EXEC | RW_FOR_DOCTOR, 0, "no-gpu", "LIST", RW_ENV_NO_GPU, NULL,
     parse_gpu_parts, AT(no_gpu),
     "turn off these parts of the GPU capture: nccl, cupti, nvtx, nvml, with commas, or all"},
    {RW_FOR_REPORT, 0, "format", "FORMAT", "RANKWATCH_FORMAT", "text", parse_format, AT(format),
     FORMATS},
    {RW_FOR_REPORT, 'o', "output", "FILE", NULL, NULL, parse_text, AT(file),
     "write to this file and not to stdout"},
    {RW_FOR_REPORT, 0, "steps", "A:B", NULL, NULL, parse_text, AT(steps),
     "only the steps from A to B"},
    {RW_FOR_REPORT, 0, "ranks", "LIST", NULL, NULL, parse_text, AT(ranks),
     "only these ranks, such as 0-6,9"},
    {RW_FOR_DIFF, 0, "format", "FORMAT", NULL, "text", parse_diff_format, AT(format),
     "text or json"},
    {RW_FOR_DIFF, 0, "fail-on", "SEVERITY", "RANKWATCH_FAIL_ON", "medium", parse_severity,
     AT(fail_on), "exit 1 for a regression this severe: low, medium, high, critical or never"},
    {RW_FOR_REPORT | RW_FOR_IMPORT | RW_FOR_DOCTOR, 0, "fail-on", "SEVERITY", "RANKWATCH_FAIL_ON",
     "never", parse_severity, AT(fail_on),
     "exit 1 for a finding this severe: low, medium, high or critical"},
    {~0U, 'h', "help", NULL, NULL, NULL, parse_switch, AT(help), "show this text"},
};

#define ROW_COUNT RW_COUNT_OF(rows)

/* What getopt_long() returns for a row. */
static int code_of(size_t row)
{
    return rows[row].letter ? rows[row].letter : 256 + (int)row;
}

static size_t row_of(int code, enum rw_command_bit command)
{
    size_t row = 0;
    while (row < ROW_COUNT && !((rows[row].commands & command) && code_of(row) == code))
        row++;
    return row;
}

static bool read_flags(const char **given, enum rw_command_bit command, int argc, char **argv)
{
    struct option flags[ROW_COUNT + 1] = {{0}};
    char letters[2 * ROW_COUNT + 3] = "";
    size_t count = 0, used = 0;
    if (command & (RW_FOR_RUN | RW_FOR_EXEC))
        letters[used++] = '+';
    letters[used++] = ':';
    for (size_t row = 0; row < ROW_COUNT; row++) {
        if (!(rows[row].commands & command))
            continue;
        flags[count++] =
            (struct option){rows[row].name, rows[row].argument != NULL, 0, code_of(row)};
        if (rows[row].letter)
            letters[used++] = rows[row].letter;
        if (rows[row].letter && rows[row].argument)
            letters[used++] = ':';
    }
    for (int code; (code = getopt_long(argc, argv, letters, flags, NULL)) != -1;) {
        size_t row = row_of(code == '?' || code == ':' ? optopt : code, command);
        if (row < ROW_COUNT && code != '?' && code != ':') {
            given[row] = rows[row].argument ? optarg : "1";
            continue;
        }
        if (row < ROW_COUNT)
            rw_say("--%s %s", rows[row].name, code == ':' ? "needs a value" : "takes no value");
        else if (optopt)
            rw_say("unknown option -%c; see `rankwatch %s --help`", optopt, argv[0]);
        else
            rw_say("unknown option %s; see `rankwatch %s --help`", argv[optind - 1], argv[0]);
        return false;
    }
    return true;
}

bool rw_options_parse(struct rw_options *options, enum rw_command_bit command, int argc,
                      char **argv)
{
    const char *given[ROW_COUNT] = {NULL};
    if (!read_flags(given, command, argc, argv))
        return false;
    *options = (struct rw_options){.operands = argv + optind, .operand_count = argc - optind};
    for (size_t i = 0; i < ROW_COUNT; i++) {
        const struct option_row *row = &rows[i];
        const char *text = given[i] || !row->variable ? given[i] : getenv(row->variable);
        if (!given[i] && (!text || !*text))
            text = row->fallback;
        const char *wanted = text && (row->commands & command)
                                 ? row->parse(text, (char *)options + row->offset)
                                 : NULL;
        if (wanted) {
            rw_say("%s%s is '%.200s', and must be %s", given[i] ? "--" : "",
                   given[i] ? row->name : row->variable, text, wanted);
            return false;
        }
    }
    return true;
}

void rw_options_print_help(enum rw_command_bit command, FILE *out)
{
    for (const struct option_row *row = rows; row < rows + ROW_COUNT; row++) {
        if (!(row->commands & command))
            continue;
        char flag[48], lead[64];
        snprintf(flag, sizeof(flag), "--%s %s", row->name, row->argument ? row->argument : "");
        snprintf(lead, sizeof(lead), "  %s %-25s",
                 row->letter ? (char[]){'-', row->letter, ',', '\0'} : "   ", flag);
        char *text = rw_format("%s%s%s%s%s%s%s", row->help, row->fallback ? " (default " : "",
                               row->fallback ? row->fallback : "", row->fallback ? ")" : "",
                               row->variable ? " [" : "", row->variable ? row->variable : "",
                               row->variable ? "]" : "");
        rw_paragraph(out, lead, text);
        free(text);
    }
}
