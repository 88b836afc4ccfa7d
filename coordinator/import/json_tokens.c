#include "json_tokens.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <strings.h>
#include <sys/mman.h>

/* The limit is tested at each value and each block. What is never written takes no memory. */
#define STORE_BYTES (RW_JSON_MAX_PART_BYTES + 2 * RW_INPUT_BLOCK_BYTES)

const uint8_t *rw_json_scanner_open(struct rw_json_scanner *scanner, struct rw_input *input)
{
    static const uint8_t nothing[RW_INPUT_PADDING_BYTES];
    *scanner =
        (struct rw_json_scanner){.input = input, .block = nothing, .end = nothing, .line = 1};
    char *store = mmap(NULL, STORE_BYTES, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (store == MAP_FAILED) {
        rw_input_fail(input, "%s", strerror(errno));
        return NULL;
    }
    scanner->store = scanner->top = store;
    return nothing;
}

void rw_json_scanner_close(struct rw_json_scanner *scanner)
{
    if (scanner->store)
        munmap(scanner->store, STORE_BYTES);
}

const uint8_t *rw_json_refuse(struct rw_json_scanner *scanner, const uint8_t *at, const char *cause)
{
    rw_input_fail(rw_json_here(scanner, at), "bad JSON: %s", cause);
    return NULL;
}

const uint8_t *rw_json_too_large(struct rw_json_scanner *scanner, const uint8_t *at)
{
    rw_input_fail(rw_json_here(scanner, at), "one value takes more than %d MiB",
                  RW_JSON_MAX_PART_BYTES >> 20);
    return NULL;
}

/* A file whose writer died can end in zeros where its last blocks should be. */
static bool only_zeros_follow(struct rw_input *input, const uint8_t *at, size_t bytes)
{
    for (uint8_t *block = NULL; bytes; bytes = rw_input_next(input, &block), at = block)
        if (*at || memcmp(at, at + 1, bytes - 1) != 0)
            return false;
    return true;
}

const uint8_t *rw_json_next_block(struct rw_json_scanner *scanner, const uint8_t *at)
{
    struct rw_input *input = rw_json_here(scanner, at);
    if (scanner->top - scanner->store > RW_JSON_MAX_PART_BYTES ||
        scanner->block_offset - scanner->value_offset > RW_JSON_MAX_PART_BYTES)
        return rw_json_too_large(scanner, at);
    if (at == scanner->end) {
        uint8_t *block;
        scanner->block_offset = input->offset;
        size_t bytes = rw_input_next(input, &block);
        at = scanner->block = block;
        scanner->end = block + bytes;
        if (bytes && *at)
            return at;
    }
    if (!only_zeros_follow(input, at, scanner->end - at))
        return rw_json_refuse(scanner, at, "a zero byte");
    scanner->ended = true;
    return NULL;
}

/* `at`, or the next block if that is its block's end. */
static const uint8_t *present(struct rw_json_scanner *scanner, const uint8_t *at)
{
    return *at ? at : rw_json_next_block(scanner, at);
}

static void put_utf8(struct rw_json_scanner *scanner, uint32_t code)
{
    static const uint8_t leads[] = {0, 0xc0, 0xe0, 0xf0};
    int further = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    *scanner->top++ = (char)(leads[further] | code >> 6 * further);
    while (further-- > 0)
        *scanner->top++ = (char)(0x80 | (code >> 6 * further & 0x3f));
}

/* Reads the four digits of a \u. `high` is the first half of a pair that is just before it, or 0.
 * A half without its other becomes a question mark. */
static const uint8_t *read_code(struct rw_json_scanner *scanner, const uint8_t *at, uint32_t *high)
{
    char digits[5] = "";
    for (int i = 0; i < 4; i++) {
        if (!(at = present(scanner, at)))
            return NULL;
        if (!isxdigit(*at))
            return rw_json_refuse(scanner, at, "\\u needs four hexadecimal digits");
        digits[i] = (char)*at++;
    }
    uint32_t code = strtoul(digits, NULL, 16);
    if (*high && (code & 0xfc00) == 0xdc00) {
        scanner->top--;
        code = 0x10000 + ((*high & 0x3ff) << 10) + (code & 0x3ff);
    }
    *high = code >> 10 == 0xd800 >> 10 ? code : 0;
    put_utf8(scanner, code >> 11 == 0xd800 >> 11 ? '?' : code);
    return at;
}

/* Reads what follows a backslash. */
static const uint8_t *read_escape(struct rw_json_scanner *scanner, const uint8_t *at,
                                  uint32_t *high)
{
    static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
    if (!(at = present(scanner, at)))
        return NULL;
    if (*at == 'u')
        return read_code(scanner, at + 1, high);
    const char *letter = strchr(letters, *at);
    if (!letter)
        return rw_json_refuse(scanner, at, "a string has an unknown escape");
    *scanner->top++ = meanings[letter - letters];
    *high = 0;
    return at + 1;
}

const uint8_t *rw_json_rest_of_string(struct rw_json_scanner *scanner, const uint8_t *at)
{
    for (uint32_t high = 0; at && (at = present(scanner, at));) {
        if (*at == '"') {
            *scanner->top++ = '\0';
            return at + 1;
        }
        if (*at == '\n')
            return rw_json_refuse(scanner, at, "the line ends inside a string");
        if (*at == '\\') {
            at = read_escape(scanner, at + 1, &high);
        } else {
            *scanner->top++ = (char)(*at < ' ' ? ' ' : *at);
            at++;
            high = 0;
        }
    }
    return NULL;
}

/* Returns the place after one or more digits, or NULL. */
static const char *after_digits(const char *text)
{
    size_t count = strspn(text, "0123456789");
    return count ? text + count : NULL;
}

static bool is_number(const char *text)
{
    text = *text == '0' ? text + 1 : after_digits(text);
    if (text && *text == '.')
        text = after_digits(text + 1);
    if (text && (*text == 'e' || *text == 'E'))
        text = after_digits(text + 1 + (text[1] == '+' || text[1] == '-'));
    return text && !*text;
}

const uint8_t *rw_json_any_word(struct rw_json_scanner *scanner, const uint8_t *at,
                                enum rw_value_type *type)
{
    static const char *const words[] = {
        [RW_VALUE_NULL] = "null", [RW_VALUE_FALSE] = "false", [RW_VALUE_TRUE] = "true"};
    char *text = scanner->top;
    uint64_t offset = scanner->block_offset + (at - scanner->block);
    while ((at = present(scanner, at)) && (isalnum(*at) || *at == '-' || *at == '+' || *at == '.'))
        *scanner->top++ = (char)*at++;
    if (!at)
        return NULL;
    *scanner->top++ = '\0';

    char *magnitude = text + (*text == '-');
    *type = RW_VALUE_NUMBER;
    if (is_number(magnitude))
        return at;
    for (size_t i = 0; i < RW_COUNT_OF(words); i++) {
        if (strcmp(text, words[i]) == 0) {
            *type = i;
            *text = '\0';
            return at;
        }
    }
    if (strcasecmp(magnitude, "nan") == 0) {
        scanner->top = stpcpy(text, "nan") + 1;
    } else if (strcasecmp(magnitude, "inf") == 0 || strcasecmp(magnitude, "infinity") == 0) {
        scanner->top = stpcpy(magnitude, "1e999") + 1;
    } else {
        rw_json_here(scanner, at)->offset = offset;
        rw_input_fail(scanner->input, "bad JSON: %s",
                      isdigit((unsigned char)*magnitude) ? "a malformed number"
                                                         : "a value must come here");
        return NULL;
    }
    return at;
}
