#include "json.h"

#include "format.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <yajl/yajl_gen.h>

struct writer {
    yajl_gen json;
    bool for_page;
};

static void put_string(yajl_gen json, const char *text)
{
    yajl_gen_string(json, (const unsigned char *)text, strlen(text));
}

static void put_double(struct writer to, double value)
{
    char text[32];
    int digits = to.for_page && value != floor(value) ? 4 : 9;
    if (isfinite(value))
        yajl_gen_number(to.json, text, snprintf(text, sizeof(text), "%.*g", digits, value));
    else
        yajl_gen_null(to.json);
}

/* Writes a field's value that is no message, and returns its size in the struct. */
static size_t put_scalar(struct writer to, ProtobufCType type, const void *value)
{
    yajl_gen json = to.json;
    char text[32];
    switch (type) {
    case PROTOBUF_C_TYPE_STRING:
        put_string(json, *(char *const *)value);
        return sizeof(char *);
    case PROTOBUF_C_TYPE_BOOL:
        yajl_gen_bool(json, *(const protobuf_c_boolean *)value);
        return sizeof(protobuf_c_boolean);
    case PROTOBUF_C_TYPE_DOUBLE:
        put_double(to, *(const double *)value);
        return sizeof(double);
    case PROTOBUF_C_TYPE_INT32:
    case PROTOBUF_C_TYPE_SINT32:
        yajl_gen_integer(json, *(const int32_t *)value);
        return sizeof(int32_t);
    case PROTOBUF_C_TYPE_UINT32:
        yajl_gen_integer(json, *(const uint32_t *)value);
        return sizeof(uint32_t);
    case PROTOBUF_C_TYPE_UINT64:
        yajl_gen_number(json, text,
                        snprintf(text, sizeof(text), "%" PRIu64, *(const uint64_t *)value));
        return sizeof(uint64_t);
    default:
        yajl_gen_integer(json, *(const int64_t *)value);
        return sizeof(int64_t);
    }
}

static void put_metrics(struct writer to, Rw__Metric *const *metrics, size_t count)
{
    yajl_gen json = to.json;
    yajl_gen_map_open(json);
    for (size_t i = 0; i < count; i++) {
        put_string(json, metrics[i]->name);
        put_double(to, metrics[i]->value);
    }
    yajl_gen_map_close(json);
}

size_t rw_field_values(const ProtobufCMessage *message, const ProtobufCFieldDescriptor *field,
                       const char **values)
{
    const char *quantifier = (const char *)message + field->quantifier_offset;
    *values = (const char *)message + field->offset;
    if (field->label == PROTOBUF_C_LABEL_REPEATED) {
        *values = *(const char *const *)*values;
        return *(const size_t *)quantifier;
    }
    if (field->type == PROTOBUF_C_TYPE_STRING || field->type == PROTOBUF_C_TYPE_MESSAGE)
        return *(const void *const *)*values != NULL;
    return field->label == PROTOBUF_C_LABEL_REQUIRED || *(const protobuf_c_boolean *)quantifier;
}

/* The schema, which has no cycle, bounds the recursion. */
static void put_message(struct writer to, const ProtobufCMessage *message)
{
    yajl_gen json = to.json;
    yajl_gen_map_open(json);
    for (unsigned i = 0; i < message->descriptor->n_fields; i++) {
        const ProtobufCFieldDescriptor *field = &message->descriptor->fields[i];
        const char *values;
        size_t count = rw_field_values(message, field, &values);
        bool list = field->label == PROTOBUF_C_LABEL_REPEATED;
        if ((!count && !list) || (field->descriptor == &rw__views__descriptor && !to.for_page))
            continue;
        put_string(json, field->name);
        if (field->descriptor == &rw__metric__descriptor) {
            put_metrics(to, (Rw__Metric *const *)values, count);
            continue;
        }
        if (list)
            yajl_gen_array_open(json);
        for (size_t j = 0; j < count; j++) {
            if (field->type == PROTOBUF_C_TYPE_MESSAGE)
                put_message(to, ((const ProtobufCMessage *const *)values)[j]);
            else
                values += put_scalar(to, field->type, values);
        }
        if (list)
            yajl_gen_array_close(json);
    }
    yajl_gen_map_close(json);
}

static void print(void *out, const char *text, size_t length)
{
    fwrite_unlocked(text, 1, length, out);
}

static void render(const ProtobufCMessage *message, bool indented, bool for_page, FILE *out)
{
    yajl_gen json = yajl_gen_alloc(NULL);
    yajl_gen_config(json, yajl_gen_beautify, indented);
    yajl_gen_config(json, yajl_gen_indent_string, "  ");
    yajl_gen_config(json, yajl_gen_print_callback, print, out);
    put_message((struct writer){json, for_page}, message);
    yajl_gen_free(json);
}

void rw_render_message(const ProtobufCMessage *message, FILE *out)
{
    render(message, true, false, out);
}

void rw_json_compact(const ProtobufCMessage *message, FILE *out)
{
    render(message, false, false, out);
}

void rw_json_for_page(const ProtobufCMessage *message, FILE *out)
{
    render(message, false, true, out);
}

void rw_render_json(const Rw__Report *report, FILE *out)
{
    rw_render_message(&report->base, out);
}
