/* Any message as JSON, field for field by its descriptor. A list of metrics is an object, a number
 * that is not finite is null, and a report's `views` are left out. */
#ifndef RW_JSON_H
#define RW_JSON_H

#include <protobuf-c/protobuf-c.h>
#include <stdio.h>

/* Indented, and ended by a newline. */
void rw_render_message(const ProtobufCMessage *message, FILE *out);

/* On one line, with no newline. */
void rw_json_compact(const ProtobufCMessage *message, FILE *out);

/* The same with the views, and with fewer digits. */
void rw_json_for_page(const ProtobufCMessage *message, FILE *out);

/* How many values a field has, and where they are. */
size_t rw_field_values(const ProtobufCMessage *message, const ProtobufCFieldDescriptor *field,
                       const char **values);

#endif
