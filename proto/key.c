#include "key.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <zmq.h>

#define Z85_BYTES 41
#define DIGITS (RW_CURVE_TEXT_BYTES - 1)

bool rw_curve_generate(uint8_t public_key[RW_CURVE_BYTES], uint8_t secret[RW_CURVE_BYTES])
{
    char public_text[Z85_BYTES], secret_text[Z85_BYTES];
    return zmq_curve_keypair(public_text, secret_text) == 0 &&
           zmq_z85_decode(public_key, public_text) && zmq_z85_decode(secret, secret_text);
}

bool rw_curve_derive(uint8_t public_key[RW_CURVE_BYTES], const uint8_t secret[RW_CURVE_BYTES])
{
    char public_text[Z85_BYTES], secret_text[Z85_BYTES];
    zmq_z85_encode(secret_text, secret, RW_CURVE_BYTES);
    return zmq_curve_public(public_text, secret_text) == 0 &&
           zmq_z85_decode(public_key, public_text);
}

int rw_key_generate(struct rw_key *key, uint8_t server_secret[RW_CURVE_BYTES])
{
    key->secure = true;
    return rw_curve_generate(key->server_public, server_secret) &&
                   rw_curve_generate(key->client_public, key->client_secret)
               ? 0
               : -ENOTSUP;
}

static bool parse_hex(uint8_t *bytes, const char *text)
{
    if (strspn(text, "0123456789abcdefABCDEF") < DIGITS)
        return false;
    for (size_t i = 0; i < RW_CURVE_BYTES; i++)
        bytes[i] = (uint8_t)strtoul((char[]){text[2 * i], text[2 * i + 1], '\0'}, NULL, 16);
    return true;
}

bool rw_curve_parse(uint8_t bytes[RW_CURVE_BYTES], const char *text)
{
    return parse_hex(bytes, text) && !text[DIGITS];
}

void rw_curve_format(const uint8_t bytes[RW_CURVE_BYTES], char text[RW_CURVE_TEXT_BYTES])
{
    for (size_t i = 0; i < RW_CURVE_BYTES; i++)
        snprintf(text + 2 * i, 3, "%02x", bytes[i]);
}

int rw_key_parse(struct rw_key *key, const char *text)
{
    *key = (struct rw_key){.secure = strcmp(text, RW_KEY_NONE) != 0};
    if (!key->secure)
        return 0;
    if (!parse_hex(key->server_public, text) || !rw_curve_parse(key->client_secret, text + DIGITS))
        return -EINVAL;
    return rw_curve_derive(key->client_public, key->client_secret) ? 0 : -ENOTSUP;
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
    if (key->secure) {
        rw_curve_format(key->server_public, text);
        rw_curve_format(key->client_secret, text + DIGITS);
    }
}
