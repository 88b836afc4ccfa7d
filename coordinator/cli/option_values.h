/* Parsers of options' values, by the type that they store. */
#ifndef RW_OPTION_VALUES_H
#define RW_OPTION_VALUES_H

#define RW_FORMAT_NAMES "text, json, html, perfetto, metrics or prometheus"
#define RW_HEALTH_FORMAT_NAMES "text, json, html, metrics, prometheus or exclude"

/* Returns NULL, or what the value should have been. It may keep `text`. */
typedef const char *rw_parser(const char *text, void *value);

/* const char * */
rw_parser rw_parse_text;
rw_parser rw_parse_patterns;
rw_parser rw_parse_gpu_parts;
rw_parser rw_parse_coordinator;
rw_parser rw_parse_publish;
rw_parser rw_parse_listener;

/* bool */
rw_parser rw_parse_switch;
rw_parser rw_parse_on_hang;

/* uint64_t */
rw_parser rw_parse_port;
rw_parser rw_parse_ring_events;
rw_parser rw_parse_sample_every;
rw_parser rw_parse_history;
rw_parser rw_parse_carbon;
rw_parser rw_parse_cap;
rw_parser rw_parse_max_steps;
rw_parser rw_parse_max_jobs;
rw_parser rw_parse_warm_up;

/* const struct rw_format * */
rw_parser rw_parse_format;
rw_parser rw_parse_diff_format;
rw_parser rw_parse_health_format;

/* int64_t, in ns */
rw_parser rw_parse_seconds;
rw_parser rw_parse_duration;
rw_parser rw_parse_job_timeout;

/* int */
rw_parser rw_parse_severity;

#endif
