/* JSON's strings, numbers and words, read across an input's blocks. For json_stream.c.
 *
 * Each function takes the place to read from and returns the place after what it read, or NULL if
 * the input has failed or ended. A zero byte follows each block, so no loop tests for its end. */
#ifndef RW_JSON_TOKENS_H
#define RW_JSON_TOKENS_H

#include "json_stream.h"

#include <string.h>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#define RW_JSON_STRIDE 16
_Static_assert(RW_JSON_STRIDE <= RW_INPUT_PADDING_BYTES, "a stride may begin at a block's end");

struct rw_json_scanner {
    struct rw_input *input;
    const uint8_t *block;
    const uint8_t *end;
    uint64_t block_offset;
    uint64_t value_offset; /* of the block in which a value last began */
    uint64_t line;
    bool ended;

    /* Texts and values are written at `top`, and dropped by moving it back. */
    char *store;
    char *top;
};

/* Returns the first place to read from. Even after a failure, call rw_json_scanner_close(). */
const uint8_t *rw_json_scanner_open(struct rw_json_scanner *scanner, struct rw_input *input);
void rw_json_scanner_close(struct rw_json_scanner *scanner);

/* Sets the input's position to `at`. */
static inline struct rw_input *rw_json_here(struct rw_json_scanner *scanner, const uint8_t *at)
{
    scanner->input->offset = scanner->block_offset + (at - scanner->block);
    scanner->input->line = scanner->line;
    return scanner->input;
}

/* These fail the input. */
const uint8_t *rw_json_refuse(struct rw_json_scanner *scanner, const uint8_t *at,
                              const char *cause);
const uint8_t *rw_json_too_large(struct rw_json_scanner *scanner, const uint8_t *at);

/* Goes on from the zero byte at `at` to the next byte that is none. */
const uint8_t *rw_json_next_block(struct rw_json_scanner *scanner, const uint8_t *at);

/* The slow ways of the functions below. */
const uint8_t *rw_json_rest_of_string(struct rw_json_scanner *scanner, const uint8_t *at);
const uint8_t *rw_json_any_word(struct rw_json_scanner *scanner, const uint8_t *at,
                                enum rw_value_type *type);

static inline const uint8_t *rw_json_blanks(struct rw_json_scanner *scanner, const uint8_t *at)
{
    while (*at <= ' ') {
        if (RW_LIKELY(*at == ' ' || (*at >= '\t' && *at <= '\r')))
            scanner->line += *at++ == '\n';
        else if (*at || !(at = rw_json_next_block(scanner, at)))
            break;
    }
    return at;
}

/* Copies a stride, and returns how much of it comes before a quote, backslash or control. */
static inline unsigned rw_json_copy_plain(char *to, const uint8_t *at)
{
    memcpy(to, at, RW_JSON_STRIDE);
#ifdef __SSE2__
    __m128i bytes = _mm_loadu_si128((const __m128i *)at);
    __m128i controls = _mm_cmpeq_epi8(_mm_min_epu8(bytes, _mm_set1_epi8(' ' - 1)), bytes);
    __m128i marks = _mm_or_si128(_mm_cmpeq_epi8(bytes, _mm_set1_epi8('"')),
                                 _mm_cmpeq_epi8(bytes, _mm_set1_epi8('\\')));
    return __builtin_ctz(_mm_movemask_epi8(_mm_or_si128(controls, marks)) | 1U << RW_JSON_STRIDE);
#else
    unsigned plain = 0;
    while (plain < RW_JSON_STRIDE && at[plain] >= ' ' && at[plain] != '"' && at[plain] != '\\')
        plain++;
    return plain;
#endif
}

/* Stores the string whose opening quote is before `at`. */
static inline const uint8_t *rw_json_string(struct rw_json_scanner *scanner, const uint8_t *at)
{
    char *to = scanner->top;
    for (unsigned plain = RW_JSON_STRIDE; plain == RW_JSON_STRIDE; at += plain, to += plain)
        plain = rw_json_copy_plain(to, at);
    *to = '\0';
    scanner->top = to + (*at == '"');
    return RW_LIKELY(*at == '"') ? at + 1 : rw_json_rest_of_string(scanner, at);
}

static inline const uint8_t *rw_json_digits(const uint8_t *at)
{
#ifdef __SSE2__
    for (;; at += RW_JSON_STRIDE) {
        __m128i less_zero = _mm_sub_epi8(_mm_loadu_si128((const __m128i *)at), _mm_set1_epi8('0'));
        unsigned digits =
            _mm_movemask_epi8(_mm_cmpeq_epi8(_mm_min_epu8(less_zero, _mm_set1_epi8(9)), less_zero));
        if (RW_LIKELY(digits != 0xffff))
            return at + __builtin_ctz(~digits);
    }
#else
    while (*at >= '0' && *at <= '9')
        at++;
    return at;
#endif
}

/* Stores the number or bare word at `at`. */
static inline const uint8_t *rw_json_word(struct rw_json_scanner *scanner, const uint8_t *at,
                                          enum rw_value_type *type)
{
    const uint8_t *point = rw_json_digits(at);
    const uint8_t *end = *point == '.' ? rw_json_digits(point + 1) : point;
    size_t length = end - at;
    bool plain = point > at && (*at != '0' || point == at + 1) && end != point + 1 &&
                 (*end == ',' || *end == ']' || *end == '}' || *end == '\n');
    if (RW_UNLIKELY(!plain))
        return rw_json_any_word(scanner, at, type);
    char *to = scanner->top;
    for (size_t done = 0; done < length; done += RW_JSON_STRIDE)
        memcpy(to + done, at + done, RW_JSON_STRIDE);
    to[length] = '\0';
    scanner->top = to + length + 1;
    *type = RW_VALUE_NUMBER;
    return end;
}

#endif
