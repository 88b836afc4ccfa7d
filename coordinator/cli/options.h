/* Options. One row of option_table.c defines each. A flag beats its variable, which beats the
 * config file. */
#ifndef RW_OPTIONS_H
#define RW_OPTIONS_H

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

enum rw_command_bit {
    RW_FOR_RUN = 1 << 0,
    RW_FOR_EXEC = 1 << 1,
    RW_FOR_REPORT = 1 << 2,
    RW_FOR_DOCTOR = 1 << 3,
    RW_FOR_IMPORT = 1 << 4,
    RW_FOR_DIFF = 1 << 5,
    RW_FOR_TOP = 1 << 6,
    RW_FOR_SCHEMA = 1 << 7,
    RW_FOR_SERVE = 1 << 8,
    RW_FOR_HEALTH = 1 << 9,
    RW_FOR_KEYGEN = 1 << 10,
};

struct rw_options {
    const char *folder;
    const char *address;
    uint64_t port;
    uint64_t max_journal_bytes;
    uint64_t carbon_g_per_kwh; /* 0 for the default */
    uint64_t ring_events;      /* 0 for the library's default */
    uint64_t sample_every;     /* 0 for the source to choose */
    uint64_t history;          /* 0 for the default */
    int64_t hang_timeout_ns;   /* 0 for the default, as are the next three */
    uint64_t warm_up_steps;    /* plus 1 */
    uint64_t max_steps;
    int64_t max_time_ns;
    bool abort_on_hang;
    const char *on_finding;
    const char *publish;
    int64_t interval_ns; /* 0 if not set */
    bool once;
    const char *steps;
    const char *ranks;
    const char *tensors;
    const char *no_gpu;
    bool no_pytorch;
    bool insecure;
    const char *coordinator;
    const char *key_file;
    const char *job;
    const char *state;
    const char *keys;
    bool revoke;
    uint64_t max_jobs;
    int64_t job_timeout_ns;
    int64_t max_age_ns;
    uint64_t max_disk_bytes;
    const char *http;
    const char *token_file;
    int64_t since_ns;
    int64_t sweep_timeout_ns;
    const char *disk;
    const char *network;
    const char *skip;
    const struct rw_format *format;
    const char *file;
    int fail_on; /* an enum rw_severity; RW_SEVERITY_COUNT for never */
    const char *config;
    const char *unread_config; /* why `exec` goes on without it, or NULL */
    bool help;
    char **operands; /* ends with NULL */
    int operand_count;
};

/* Parses the words after `argv[0]`, the command's name, and may reorder them. Options of `run`,
 * `exec` and `health` end at the first word that is none. Returns false after saying what is wrong.
 */
bool rw_options_parse(struct rw_options *options, enum rw_command_bit command, int argc,
                      char **argv);

/* The HOST:PORT that `text` ends with, or NULL if it is no address. */
const char *rw_options_address(const char *text);

void rw_options_print_help(enum rw_command_bit command, FILE *out);

#endif
