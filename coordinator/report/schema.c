/* The JSON Schema of report.json: the descriptors, as json.c writes them, and the words that some
 * fields keep to. docs/report.schema.json is a copy, which a test holds to this. */
#include "event.h"
#include "format.h"

#include <string.h>

static const struct {
    const ProtobufCMessageDescriptor *message;
    const char *field;
    const char *words; /* with spaces; NULL for the operations */
} enumerations[] = {
    {&rw__report__descriptor, "verdict", "healthy findings insufficient_data"},
    {&rw__finding__descriptor, "severity", "low medium high critical"},
    {&rw__finding__descriptor, "kind",
     "straggler imbalance slowdown network_bound slow_link divergence gradient_outlier non_finite "
     "gradient_health hang desync rank_died bottleneck unhealthy_host"},
    {&rw__finding__descriptor, "cause",
     "compute blocked data_loading gc cpu_contention io memory gpu_throttle unknown stage "
     "uneven_work rotating_pause network latency bandwidth gradient parameter tensor size "
     "direction "
     "vanishing exploding dead loss_spike absent stopped deadlock exited cpu gpu model_computation "
     "gradient_computation disk clock history"},
    {&rw__traffic_report__descriptor, "op", NULL},
    {&rw__layer_report__descriptor, "kind", "attention feed_forward layer"},
    {&rw__tensor_report__descriptor, "role", "gradient local_gradient parameter tensor"},
    {&rw__kernel_report__descriptor, "kind", "kernel collective copy fill"},
    {&rw__group_fit__descriptor, "limit", "latency bandwidth"},
    {&rw__host_history__descriptor, "status", "unhealthy suspect recovered healthy unjudged"},
    {&rw__host_history__descriptor, "follows", "host rank unknown"},
    {&rw__host_probes__descriptor, "status", "healthy unhealthy unjudged"},
    {&rw__probe_comparison__descriptor, "outcome", "sound unjudged unsure slow"},
    {&rw__pair_report__descriptor, "transport", "tcp nccl"},
    {&rw__host_run__descriptor, "outcome", "blamed excused clean unjudged"},
};

/* They hold the job's own numbers, which can be NaN or infinite, and are then null. */
static const ProtobufCMessageDescriptor *const nullable[] = {
    &rw__tensor_report__descriptor, &rw__scalar_report__descriptor, &rw__point__descriptor};

typedef RW_VECTOR(const ProtobufCMessageDescriptor *) definitions;

static bool is_written(const ProtobufCFieldDescriptor *field)
{
    return field->descriptor != &rw__views__descriptor &&
           field->descriptor != &rw__live_report__descriptor;
}

static void put_words(const char *words, FILE *out)
{
    fputs("{\"enum\": [", out);
    for (int op = 0; !words && op < RW_OP_COUNT; op++)
        fprintf(out, "%s\"%s\"", op ? ", " : "", rw_ops[op].name);
    while (words && *words) {
        int length = (int)strcspn(words, " ");
        fprintf(out, "\"%.*s\"%s", length, words, words[length] ? ", " : "");
        words += length + (words[length] != '\0');
    }
    fputs("]}", out);
}

static void put_reference(const ProtobufCMessageDescriptor *type, definitions *all, FILE *out)
{
    fprintf(out, "{\"$ref\": \"#/$defs/%s\"}", type->short_name);
    for (size_t i = 0; i < all->count; i++)
        if (all->items[i] == type)
            return;
    RW_PUSH(*all, type);
}

static const char *plain_type(const ProtobufCMessageDescriptor *message, ProtobufCType type)
{
    switch (type) {
    case PROTOBUF_C_TYPE_STRING:
        return "\"string\"";
    case PROTOBUF_C_TYPE_BOOL:
        return "\"boolean\"";
    case PROTOBUF_C_TYPE_DOUBLE:
        for (size_t i = 0; i < RW_COUNT_OF(nullable); i++)
            if (message == nullable[i])
                return "[\"number\", \"null\"]";
        return "\"number\"";
    case PROTOBUF_C_TYPE_UINT32:
    case PROTOBUF_C_TYPE_UINT64:
        return "\"integer\", \"minimum\": 0";
    default:
        return "\"integer\"";
    }
}

static void put_value(const ProtobufCMessageDescriptor *message,
                      const ProtobufCFieldDescriptor *field, definitions *all, FILE *out)
{
    for (size_t i = 0; i < RW_COUNT_OF(enumerations); i++) {
        if (enumerations[i].message == message && strcmp(enumerations[i].field, field->name) == 0) {
            put_words(enumerations[i].words, out);
            return;
        }
    }
    if (field->type == PROTOBUF_C_TYPE_MESSAGE)
        put_reference(field->descriptor, all, out);
    else if (message == &rw__report__descriptor && strcmp(field->name, "schema") == 0)
        fprintf(out, "{\"const\": %d}", RW_REPORT_SCHEMA);
    else
        fprintf(out, "{\"type\": %s}", plain_type(message, field->type));
}

/* The members of an object's schema, a line for each of its fields. */
static void put_message(const ProtobufCMessageDescriptor *message, int indent, definitions *all,
                        FILE *out)
{
    const ProtobufCFieldDescriptor *end = message->fields + message->n_fields;
    fprintf(out,
            "%*s\"type\": \"object\",\n%*s\"additionalProperties\": false,\n%*s\"required\": [",
            indent, "", indent, "", indent, "");
    int count = 0;
    for (const ProtobufCFieldDescriptor *field = message->fields; field < end; field++)
        if (field->label != PROTOBUF_C_LABEL_OPTIONAL)
            fprintf(out, "%s\"%s\"", count++ ? ", " : "", field->name);
    fprintf(out, "],\n%*s\"properties\": {", indent, "");
    count = 0;
    for (const ProtobufCFieldDescriptor *field = message->fields; field < end; field++) {
        if (!is_written(field))
            continue;
        fprintf(out, "%s\n%*s\"%s\": ", count++ ? "," : "", indent + 2, "", field->name);
        if (field->descriptor == &rw__metric__descriptor) {
            fputs("{\"type\": \"object\", \"additionalProperties\": {\"type\": [\"number\", "
                  "\"null\"]}}",
                  out);
            continue;
        }
        bool list = field->label == PROTOBUF_C_LABEL_REPEATED;
        fputs(list ? "{\"type\": \"array\", \"items\": " : "", out);
        put_value(message, field, all, out);
        fputs(list ? "}" : "", out);
    }
    fprintf(out, "\n%*s}", indent, "");
}

void rw_render_schema(FILE *out)
{
    definitions all = {0};
    fputs("{\n"
          "  \"$schema\": \"https://json-schema.org/draft/2020-12/schema\",\n"
          "  \"title\": \"rankwatch report.json\",\n"
          "  \"description\": \"Made by `rankwatch schema`. reference.md says what each field "
          "means.\",\n",
          out);
    put_message(&rw__report__descriptor, 2, &all, out);
    fputs(",\n  \"$defs\": {", out);
    for (size_t i = 0; i < all.count; i++) {
        fprintf(out, "%s\n    \"%s\": {\n", i ? "," : "", all.items[i]->short_name);
        put_message(all.items[i], 6, &all, out);
        fputs("\n    }", out);
    }
    fputs("\n  }\n}\n", out);
    free(all.items);
}
