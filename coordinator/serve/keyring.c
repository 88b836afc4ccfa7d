#include "keyring.h"

#include "alloc.h"
#include "folders.h"
#include "gate.h"

#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define PUBLIC ".pub"
#define PRIVATE ".key"

/* A file that is edited in place leaves the folder's time as it was. */
#define REREAD_NS (10 * RW_SECOND)

/* A folder's time is coarse, and a file is made before it is filled. */
#define SETTLING_NS (2 * RW_SECOND)

struct client {
    char key[RW_CURVE_TEXT_BYTES];
    char name[RW_CLIENT_NAME_BYTES + 1];
};

/* Returns 0 or an errno value; EBADMSG for a file that holds no key. */
static int read_key(const char *path, uint8_t key[RW_CURVE_BYTES], mode_t *mode)
{
    char text[2 * RW_CURVE_TEXT_BYTES] = "";
    struct stat status = {0};
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    int error =
        fd < 0 || fstat(fd, &status) < 0 || read(fd, text, sizeof(text) - 1) < 0 ? errno : 0;
    if (fd >= 0)
        close(fd);
    *mode = status.st_mode;
    text[strcspn(text, " \t\r\n")] = '\0';
    return error ? error : rw_curve_parse(key, text) ? 0 : EBADMSG;
}

static const char *explain(int error)
{
    return error == EBADMSG ? "it holds no key of 64 hexadecimal digits" : strerror(error);
}

static char *read_secret(const char *folder, uint8_t *secret, uint8_t *public_key)
{
    char *path = rw_format("%s/" RW_SERVER_SECRET, folder), *problem = NULL;
    mode_t mode;
    int error = read_key(path, secret, &mode);
    if (error == ENOENT)
        problem = rw_format("there is no %s; `rankwatch keygen %s` makes it", path, folder);
    else if (error)
        problem = rw_format("cannot read %s: %s", path, explain(error));
    else if (mode & (S_IROTH | S_IWOTH))
        problem = rw_format("%s is open to every user; `chmod o= %s` closes it", path, path);
    else if (!rw_curve_derive(public_key, secret))
        problem = rw_strdup(RW_NO_CURVE);
    free(path);
    return problem;
}

static void allow(struct rw_map *clients, const uint8_t *key, const char *name, size_t length)
{
    struct client *client = rw_calloc(1, sizeof(*client));
    rw_curve_format(key, client->key);
    snprintf(client->name, sizeof(client->name), "%.*s", (int)length, name);
    free(rw_map_get(clients, rw_mix_text(0, client->key)));
    rw_map_put(clients, rw_mix_text(0, client->key), client);
}

/* Returns false if it cannot tell who is allowed, for want of descriptors or memory. */
static bool read_clients(const struct rw_keyring *keyring, struct rw_map *clients,
                         const struct rw_serve_plan *listener)
{
    DIR *listing = opendir(keyring->folder);
    int error = listing ? 0 : errno;
    bool starved = error == EMFILE || error == ENFILE || error == ENOMEM;
    for (const struct dirent *entry; listing && !starved && (entry = readdir(listing));) {
        const char *suffix = strrchr(entry->d_name, '.');
        if (!suffix || *entry->d_name == '.' || strcmp(suffix, PUBLIC) != 0)
            continue;
        char *path = rw_format("%s/%s", keyring->folder, entry->d_name);
        uint8_t key[RW_CURVE_BYTES];
        error = read_key(path, key, &(mode_t){0});
        if (!error)
            allow(clients, key, entry->d_name, suffix - entry->d_name);
        else if (listener)
            listener->say("warning: %s lets nobody in: %s", path, explain(error));
        starved = error == EMFILE || error == ENFILE || error == ENOMEM;
        free(path);
    }
    if (listing)
        closedir(listing);
    if (listener && !clients->count && !starved)
        listener->say("warning: no client is allowed; `rankwatch keygen %s NAME` adds one",
                      keyring->folder);
    allow(clients, keyring->own.client_public, "", 0);
    return !starved;
}

void rw_keyring_refresh(struct rw_keyring *keyring, const struct rw_serve_plan *plan)
{
    struct stat status;
    int64_t changed_ns = stat(keyring->folder, &status) == 0
                             ? status.st_mtim.tv_sec * RW_SECOND + status.st_mtim.tv_nsec
                             : -1;
    int64_t now_ns = rw_clock_ns(CLOCK_REALTIME);
    bool changed = changed_ns != keyring->changed_ns || !keyring->read_ns;
    if (!changed && llabs(now_ns - changed_ns) > SETTLING_NS &&
        llabs(now_ns - keyring->read_ns) < REREAD_NS)
        return;
    struct rw_map clients = {0};
    if (!read_clients(keyring, &clients, changed ? plan : NULL)) {
        rw_map_clear(&clients, free);
        return;
    }
    rw_map_clear(&keyring->clients, free);
    keyring->clients = clients;
    keyring->changed_ns = changed_ns;
    keyring->read_ns = now_ns;
}

char *rw_keyring_open(struct rw_keyring *keyring, const char *folder,
                      const struct rw_serve_plan *plan)
{
    *keyring = (struct rw_keyring){.folder = folder, .own.secure = true};
    char *problem = read_secret(folder, keyring->secret, keyring->own.server_public);
    if (!problem && !rw_curve_generate(keyring->own.client_public, keyring->own.client_secret))
        problem = rw_strdup(RW_NO_CURVE);
    if (!problem)
        rw_keyring_refresh(keyring, plan);
    return problem;
}

void rw_keyring_clear(struct rw_keyring *keyring)
{
    rw_map_clear(&keyring->clients, free);
}

const char *rw_keyring_find(const struct rw_keyring *keyring, const char *key)
{
    const struct client *client = rw_map_get(&keyring->clients, rw_mix_text(0, key));
    return client && strcmp(client->key, key) == 0 ? client->name : NULL;
}

static char *create(const char *folder, const char *name, const char *suffix, mode_t mode,
                    const char *text)
{
    char *path = rw_format("%s/%s%s", folder, name, suffix), *problem = NULL;
    int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    if (fd < 0 || dprintf(fd, "%s\n", text) < 0 || fsync(fd) < 0)
        problem = rw_format("cannot write %s: %s", path, strerror(errno));
    if (fd >= 0 && problem)
        unlink(path);
    if (fd >= 0)
        close(fd);
    free(path);
    return problem;
}

static bool exists(const char *folder, const char *name, const char *suffix)
{
    char *path = rw_format("%s/%s%s", folder, name, suffix);
    bool found = lstat(path, &(struct stat){0}) == 0;
    free(path);
    return found;
}

static char *check_names(char *const *names, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        bool fit = *names[i] && strlen(names[i]) <= RW_CLIENT_NAME_BYTES;
        for (const char *at = names[i]; fit && *at; at++)
            fit = (isascii(*at) && isalnum(*at)) || (at > names[i] && strchr("._-@", *at));
        if (!fit)
            return rw_format("'%.100s' cannot name a client: use up to %d letters, digits and, but "
                             "for the first, . _ - or @",
                             names[i], RW_CLIENT_NAME_BYTES);
        for (size_t j = 0; j < i; j++)
            if (strcmp(names[i], names[j]) == 0)
                return rw_format("the client %s is named twice", names[i]);
    }
    return NULL;
}

static char *add_server(const char *folder)
{
    uint8_t public_key[RW_CURVE_BYTES], secret[RW_CURVE_BYTES];
    char text[RW_CURVE_TEXT_BYTES];
    bool fresh = access(folder, F_OK) < 0;
    int result = rw_make_folders(folder);
    if (result == 0 && fresh && chmod(folder, 0700) < 0)
        result = -errno;
    if (result < 0)
        return rw_format("cannot make the folder %s: %s", folder, strerror(-result));
    if (!rw_curve_generate(public_key, secret))
        return rw_strdup(RW_NO_CURVE);
    rw_curve_format(secret, text);
    return create(folder, RW_SERVER_SECRET, "", 0600, text);
}

static char *add_client(const char *folder, const char *name, struct rw_key *key)
{
    char text[RW_KEY_TEXT_BYTES];
    if (!rw_curve_generate(key->client_public, key->client_secret))
        return rw_strdup(RW_NO_CURVE);
    rw_key_format(key, text);
    /* By its capitals `run` knows not to write over it. */
    for (char *digit = text; *digit; digit++)
        *digit = (char)toupper(*digit);
    char *problem = create(folder, name, PRIVATE, 0600, text);
    rw_curve_format(key->client_public, text);
    return problem ? problem : create(folder, name, PUBLIC, 0644, text);
}

char *rw_keyring_add(const char *folder, char *const *names, size_t count, bool *new_server)
{
    char *problem = check_names(names, count);
    for (size_t i = 0; !problem && i < count; i++)
        if (exists(folder, names[i], PUBLIC) || exists(folder, names[i], PRIVATE))
            problem = rw_format("the client %s has a key in %s already, which is kept; choose "
                                "another name, or --revoke that first",
                                names[i], folder);
    *new_server = !problem && !exists(folder, RW_SERVER_SECRET, "");
    if (*new_server)
        problem = add_server(folder);
    struct rw_key key = {.secure = true};
    uint8_t secret[RW_CURVE_BYTES];
    if (!problem)
        problem = read_secret(folder, secret, key.server_public);
    for (size_t i = 0; !problem && i < count; i++)
        problem = add_client(folder, names[i], &key);
    return problem;
}

char *rw_keyring_revoke(const char *folder, char *const *names, size_t count)
{
    char *problem = check_names(names, count);
    for (size_t i = 0; !problem && i < count; i++)
        if (!exists(folder, names[i], PUBLIC) && !exists(folder, names[i], PRIVATE))
            problem = rw_format("%s has no client %s", folder, names[i]);
    for (size_t i = 0; !problem && i < 2 * count; i++) {
        char *path = rw_format("%s/%s%s", folder, names[i / 2], i % 2 ? PRIVATE : PUBLIC);
        if (unlink(path) < 0 && errno != ENOENT)
            problem = rw_format("cannot delete %s: %s", path, strerror(errno));
        free(path);
    }
    return problem;
}
