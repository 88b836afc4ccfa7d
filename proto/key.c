#include "key.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <zmq.h>

#define Z85_BYTES 41

static int generate_pair(uint8_t *public_key, uint8_t *secret_key)
{
    char public_text[Z85_BYTES], secret_text[Z85_BYTES];
    if (zmq_curve_keypair(public_text, secret_text) < 0)
        return -ENOTSUP;
    zmq_z85_decode(public_key, public_text);
    zmq_z85_decode(secret_key, secret_text);
    return 0;
}

int rw_key_generate(struct rw_key *key, uint8_t server_secret[RW_CURVE_BYTES])
{
    key->secure = true;
    int result = generate_pair(key->server_public, server_secret);
    return result < 0 ? result : generate_pair(key->client_public, key->client_secret);
}

static void parse_hex(uint8_t *bytes, const char *text)
{
    for (size_t i = 0; i < RW_CURVE_BYTES; i++)
        bytes[i] = (uint8_t)strtoul((char[]){text[2 * i], text[2 * i + 1], '\0'}, NULL, 16);
}

int rw_key_parse(struct rw_key *key, const char *text)
{
    *key = (struct rw_key){.secure = strcmp(text, RW_KEY_NONE) != 0};
    if (!key->secure)
        return 0;
    size_t digits = strspn(text, "0123456789abcdefABCDEF");
    if (digits != RW_KEY_TEXT_BYTES - 1 || text[digits])
        return -EINVAL;
    parse_hex(key->server_public, text);
    parse_hex(key->client_secret, text + digits / 2);

    char public_text[Z85_BYTES], secret_text[Z85_BYTES];
    zmq_z85_encode(secret_text, key->client_secret, RW_CURVE_BYTES);
    if (zmq_curve_public(public_text, secret_text) < 0)
        return -ENOTSUP;
    zmq_z85_decode(key->client_public, public_text);
    return 0;
}

bool rw_key_use(const struct rw_key *key, void *socket)
{
    return !key->secure ||
           (zmq_setsockopt(socket, ZMQ_CURVE_SERVERKEY, key->server_public, RW_CURVE_BYTES) == 0 &&
            zmq_setsockopt(socket, ZMQ_CURVE_PUBLICKEY, key->client_public, RW_CURVE_BYTES) == 0 &&
            zmq_setsockopt(socket, ZMQ_CURVE_SECRETKEY, key->client_secret, RW_CURVE_BYTES) == 0);
}

void rw_key_format(const struct rw_key *key, char text[RW_KEY_TEXT_BYTES])
{
    snprintf(text, RW_KEY_TEXT_BYTES, "%s", RW_KEY_NONE);
    for (size_t i = 0; key->secure && i < RW_KEY_TEXT_BYTES / 2; i++)
        snprintf(text + 2 * i, 3, "%02x",
                 i < RW_CURVE_BYTES ? key->server_public[i]
                                    : key->client_secret[i - RW_CURVE_BYTES]);
}
