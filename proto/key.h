/* The key that admits an agent to a coordinator: the coordinator's public CURVE key and the
 * agents' secret one, as 128 hexadecimal digits. The word `none` stands for an open link. */
#ifndef RW_KEY_H
#define RW_KEY_H

#include <stdbool.h>
#include <stdint.h>

#define RW_CURVE_BYTES 32
#define RW_KEY_TEXT_BYTES (4 * RW_CURVE_BYTES + 1)
#define RW_KEY_NONE "none"

struct rw_key {
    bool secure;
    uint8_t server_public[RW_CURVE_BYTES];
    uint8_t client_secret[RW_CURVE_BYTES];
    uint8_t client_public[RW_CURVE_BYTES];
};

/* These return 0, -EINVAL for text that is no key, or -ENOTSUP when ZeroMQ lacks CURVE. */
int rw_key_generate(struct rw_key *key, uint8_t server_secret[RW_CURVE_BYTES]);
int rw_key_parse(struct rw_key *key, const char *text);

/* Makes a ZeroMQ socket a client with this key, before it connects. */
bool rw_key_use(const struct rw_key *key, void *socket);

/* One half of a key, as 64 hexadecimal digits. */
#define RW_CURVE_TEXT_BYTES (2 * RW_CURVE_BYTES + 1)
bool rw_curve_parse(uint8_t bytes[RW_CURVE_BYTES], const char *text);
void rw_curve_format(const uint8_t bytes[RW_CURVE_BYTES], char text[RW_CURVE_TEXT_BYTES]);

/* False when ZeroMQ lacks CURVE. */
bool rw_curve_generate(uint8_t public_key[RW_CURVE_BYTES], uint8_t secret[RW_CURVE_BYTES]);
bool rw_curve_derive(uint8_t public_key[RW_CURVE_BYTES], const uint8_t secret[RW_CURVE_BYTES]);

void rw_key_format(const struct rw_key *key, char text[RW_KEY_TEXT_BYTES]);

#endif
