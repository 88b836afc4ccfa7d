#include "access.h"

#include "alloc.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <errno.h>
#include <netdb.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

static char *keep_token(struct rw_access *access, const char *text, size_t length, const char *from)
{
    for (; length && isspace((unsigned char)*text); length--)
        text++;
    while (length && isspace((unsigned char)text[length - 1]))
        length--;
    bool plain = true;
    for (size_t i = 0; i < length; i++)
        plain &= isgraph((unsigned char)text[i]) != 0;
    if (!plain || length < RW_MIN_TOKEN_BYTES || length > RW_MAX_TOKEN_BYTES)
        return rw_format("%s must hold one word of %d to %d ASCII characters, such as `openssl "
                         "rand -hex 32` prints",
                         from, RW_MIN_TOKEN_BYTES, RW_MAX_TOKEN_BYTES);
    memcpy(access->token, text, length);
    return NULL;
}

static char *read_token(struct rw_access *access, const char *path)
{
    if (!path) {
        const char *text = getenv(RW_ENV_TOKEN);
        return text && *text ? keep_token(access, text, strlen(text), RW_ENV_TOKEN) : NULL;
    }
    char text[2 * RW_MAX_TOKEN_BYTES] = "";
    FILE *file = fopen(path, "re");
    size_t length = file ? fread(text, 1, sizeof(text), file) : 0;
    char *problem = NULL;
    if (!file || ferror(file))
        problem = rw_format("cannot read --token-file %s: %s", path, strerror(errno));
    if (file)
        fclose(file);
    size_t mark = strlen(BYTE_ORDER_MARK);
    if (strncmp(text, BYTE_ORDER_MARK, mark) != 0)
        mark = 0;
    return problem ? problem : keep_token(access, text + mark, length - mark, path);
}

/* The host of HOST, HOST:PORT or [HOST]:PORT. */
static void host_of(const char *address, char *host, size_t room)
{
    bool bracket = *address == '[';
    const char *end = bracket ? strchr(address, ']') : strrchr(address, ':');
    address += bracket;
    snprintf(host, room, "%.*s", (int)(end ? (size_t)(end - address) : strlen(address)), address);
}

static bool is_loopback(const struct sockaddr *address)
{
    if (address->sa_family == AF_INET)
        return ntohl(((const struct sockaddr_in *)address)->sin_addr.s_addr) >> 24 == 127;
    return IN6_IS_ADDR_LOOPBACK(&((const struct sockaddr_in6 *)address)->sin6_addr);
}

/* Returns the socket, or a negative errno value. */
static int listen_at(struct rw_access *access, const struct addrinfo *place)
{
    int fd = socket(place->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0)
        return -errno;
    bool six = place->ai_family == AF_INET6;
    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    if (six)
        setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &(int){0}, sizeof(int));
    struct sockaddr_storage bound;
    socklen_t size = sizeof(bound);
    if (bind(fd, place->ai_addr, place->ai_addrlen) < 0 || listen(fd, SOMAXCONN) < 0 ||
        getsockname(fd, (struct sockaddr *)&bound, &size) < 0) {
        int error = errno;
        close(fd);
        return -error;
    }
    char host[80] = "", port[8] = "";
    getnameinfo((struct sockaddr *)&bound, size, host, sizeof(host), port, sizeof(port),
                NI_NUMERICHOST | NI_NUMERICSERV);
    snprintf(access->url, sizeof(access->url), six ? "http://[%s]:%s" : "http://%s:%s", host, port);
    return fd;
}

/* Of a name's addresses, IPv4 reaches the most clients. */
static const struct addrinfo *preferred(const struct addrinfo *places)
{
    for (const struct addrinfo *place = places; place; place = place->ai_next)
        if (place->ai_family == AF_INET)
            return place;
    return places;
}

char *rw_access_open(struct rw_access *access, const char *address, const char *token_file,
                     int *listener)
{
    *access = (struct rw_access){0};
    char *problem = read_token(access, token_file);
    if (problem)
        return problem;
    host_of(address, access->host, sizeof(access->host));
    const char *port = strrchr(address, ':');
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV}, *places;
    int result = getaddrinfo(strcmp(access->host, "*") == 0 ? "0.0.0.0" : access->host,
                             port ? port + 1 : "0", &hints, &places);
    if (result != 0)
        return rw_format("cannot listen on --http %s: %s", address, gai_strerror(result));
    const struct addrinfo *place = preferred(places);
    if (!*access->token && !is_loopback(place->ai_addr))
        problem = rw_format("--http %s is open to other machines, and so needs a token: give "
                            "--token-file FILE, or set " RW_ENV_TOKEN,
                            address);
    else if ((*listener = listen_at(access, place)) < 0)
        problem = rw_format("cannot listen on --http %s: %s", address, strerror(-*listener));
    freeaddrinfo(places);
    return problem;
}

bool rw_access_token_matches(const struct rw_access *access, const char *given)
{
    if (!given || !*access->token || strlen(given) > RW_MAX_TOKEN_BYTES)
        return false;
    char padded[sizeof(access->token)] = "";
    snprintf(padded, sizeof(padded), "%s", given);
    volatile unsigned char difference = 0;
    for (size_t i = 0; i < sizeof(padded); i++)
        difference |= (unsigned char)(padded[i] ^ access->token[i]);
    return difference == 0;
}

bool rw_access_host_is_own(const struct rw_access *access, const char *header)
{
    if (!header)
        return true; /* every browser sends one */
    char host[sizeof(access->host) + 1];
    struct in6_addr number;
    host_of(header, host, sizeof(host));
    return strcasecmp(host, "localhost") == 0 || strcasecmp(host, access->host) == 0 ||
           inet_pton(AF_INET, host, &number) == 1 || inet_pton(AF_INET6, host, &number) == 1;
}
