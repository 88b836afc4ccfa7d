/* Connections, on libmicrohttpd with a thread for each. */
#include "access.h"
#include "clients.h"
#include "site.h"
#include "words.h"

#include <errno.h>
#include <microhttpd.h>
#include <semaphore.h>
#include <signal.h>
#include <stdarg.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

#define MAX_CONNECTIONS 256
#define REQUEST_S 10
#define IDLE_S 30
#define ANSWER_S 300
#define HELD_BYTES (256 << 20)
#define HEADER_BYTES (32 << 10)

/* Pages are made on this many cores at most, so that the rest are left to the jobs' events. */
#define RENDERERS 2
#define RENDERER_PATIENCE_S 8

struct rw_web {
    struct rw_site site;
    struct rw_access access;
    struct rw_clients *clients;
    struct MHD_Daemon *daemon;
    sem_t renderers;
    sem_t stop;
    bool watching;
    pthread_t watcher;
};

const char *rw_exchange_query(const struct rw_exchange *exchange, const char *name)
{
    const char *value =
        MHD_lookup_connection_value(exchange->connection, MHD_GET_ARGUMENT_KIND, name);
    return value && *value ? value : NULL;
}

void rw_exchange_say(struct rw_exchange *exchange, unsigned status, const char *format, ...)
{
    char line[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof(line), format, arguments);
    va_end(arguments);
    rw_make_printable(line);
    exchange->status = status;
    exchange->type = RW_TYPE_TEXT;
    rewind(exchange->body);
    fprintf(exchange->body, "%s\n", line);
}

static bool wait_for(sem_t *semaphore, int seconds)
{
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    until.tv_sec += seconds;
    return sem_timedwait(semaphore, &until) == 0;
}

static const char *header(struct MHD_Connection *connection, const char *name)
{
    return MHD_lookup_connection_value(connection, MHD_HEADER_KIND, name);
}

static struct rw_client *client_of(struct MHD_Connection *connection)
{
    return MHD_get_connection_info(connection, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
}

static bool has_token(const struct rw_web *web, struct MHD_Connection *connection)
{
    static const char bearer[] = "Bearer ";
    const char *given = header(connection, MHD_HTTP_HEADER_AUTHORIZATION);
    if (given && strncasecmp(given, bearer, strlen(bearer)) == 0) {
        given += strlen(bearer);
        return rw_access_token_matches(&web->access, given + strspn(given, " "));
    }
    char *password = NULL, *user = MHD_basic_auth_get_username_password(connection, &password);
    bool matches = rw_access_token_matches(&web->access, password);
    MHD_free(user);
    MHD_free(password);
    return matches;
}

static bool only_reads(const char *method)
{
    return strcmp(method, MHD_HTTP_METHOD_GET) == 0 || strcmp(method, MHD_HTTP_METHOD_HEAD) == 0;
}

static void decide(struct rw_web *web, struct rw_exchange *exchange, const char *method)
{
    const char *host = header(exchange->connection, MHD_HTTP_HEADER_HOST);
    if (!only_reads(method)) {
        rw_exchange_say(exchange, MHD_HTTP_METHOD_NOT_ALLOWED, "only GET and HEAD are answered");
    } else if (strcmp(exchange->path, "/healthz") == 0) {
        rw_answer_health(exchange);
    } else if (*web->access.token && !has_token(web, exchange->connection)) {
        rw_exchange_say(exchange, MHD_HTTP_UNAUTHORIZED,
                        "give the token as `Authorization: Bearer TOKEN`, or as the password with "
                        "any user name");
    } else if (!*web->access.token && !rw_access_host_is_own(&web->access, host)) {
        rw_exchange_say(exchange, MHD_HTTP_FORBIDDEN,
                        "without a token, this server answers only to localhost or its address; "
                        "give `rankwatch serve` a --token-file to reach it by another name");
    } else if (wait_for(&web->renderers, RENDERER_PATIENCE_S)) {
        rw_answer(exchange);
        sem_post(&web->renderers);
    } else {
        rw_exchange_say(exchange, MHD_HTTP_SERVICE_UNAVAILABLE, "too many requests; try again");
    }
}

static void add_headers(struct MHD_Response *response, const struct rw_exchange *exchange)
{
    const char *refresh = rw_exchange_query(exchange, "refresh");
    const struct {
        bool wanted;
        const char *name;
        const char *value;
    } headers[] = {
        {true, "Content-Type", exchange->type},
        {true, "Cache-Control", "no-store"},
        {true, "X-Content-Type-Options", "nosniff"},
        {true, "Referrer-Policy", "no-referrer"},
        {true, "Content-Security-Policy", "frame-ancestors 'none'"},
        {refresh && strcmp(exchange->type, RW_TYPE_HTML) == 0, "Refresh", "10"},
        {exchange->location != NULL, "Location", exchange->location},
        {exchange->status == MHD_HTTP_METHOD_NOT_ALLOWED, "Allow", "GET, HEAD"},
        {exchange->status == MHD_HTTP_SERVICE_UNAVAILABLE, "Retry-After", "5"},
        {exchange->status == MHD_HTTP_UNAUTHORIZED, "WWW-Authenticate",
         "Basic realm=\"rankwatch\""},
    };
    for (size_t i = 0; i < RW_COUNT_OF(headers); i++)
        if (headers[i].wanted)
            MHD_add_response_header(response, headers[i].name, headers[i].value);
}

/* Takes `file` and `text`, of which only the first is sent if it is open. */
static struct MHD_Response *response_of(int file, char *text, size_t length)
{
    struct MHD_Response *response = NULL;
    struct stat status;
    if (file < 0)
        response = MHD_create_response_from_buffer(length, text, MHD_RESPMEM_MUST_FREE);
    else if (fstat(file, &status) == 0)
        response = MHD_create_response_from_fd64((uint64_t)status.st_size, file);
    if (file >= 0 || !response)
        free(text);
    if (file >= 0 && !response)
        close(file);
    return response;
}

static enum MHD_Result on_request(void *context, struct MHD_Connection *connection,
                                  const char *path, const char *method, const char *version,
                                  const char *upload, size_t *upload_bytes, void **seen)
{
    struct rw_web *web = context;
    (void)version;
    (void)upload;
    /* An answer before the request's end would cost the connection. */
    if (only_reads(method) && (!*seen || *upload_bytes)) {
        *seen = web;
        *upload_bytes = 0;
        return MHD_YES;
    }
    rw_client_asked(client_of(connection), rw_monotonic_ns());

    char *text = NULL;
    size_t length = 0;
    struct rw_exchange exchange = {.site = &web->site,
                                   .path = path,
                                   .connection = connection,
                                   .status = MHD_HTTP_OK,
                                   .type = RW_TYPE_TEXT,
                                   .body = open_memstream(&text, &length),
                                   .file = -1};
    if (!exchange.body)
        return MHD_NO;
    decide(web, &exchange, method);
    bool whole = fflush(exchange.body) == 0 && !ferror(exchange.body);
    if (!whole || !rw_client_hold(client_of(connection), length))
        rw_exchange_say(&exchange, MHD_HTTP_SERVICE_UNAVAILABLE,
                        "other clients have yet to take their answers; try again");
    fclose(exchange.body);

    enum MHD_Result result = MHD_NO;
    struct MHD_Response *response = response_of(exchange.file, text, length);
    if (response) {
        add_headers(response, &exchange);
        web->site.answers[exchange.status]++;
        result = MHD_queue_response(connection, exchange.status, response);
        MHD_destroy_response(response);
    }
    free(exchange.location);
    return result;
}

static void on_served(void *context, struct MHD_Connection *connection, void **seen,
                      enum MHD_RequestTerminationCode how)
{
    (void)context;
    (void)seen;
    (void)how;
    if (client_of(connection))
        rw_client_served(client_of(connection), rw_monotonic_ns());
}

static void on_connection(void *clients, struct MHD_Connection *connection, void **client,
                          enum MHD_ConnectionNotificationCode what)
{
    if (what == MHD_CONNECTION_NOTIFY_STARTED) {
        int fd = MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
        *client = rw_clients_add(clients, fd, rw_monotonic_ns());
    } else if (*client) {
        rw_client_remove(*client);
        *client = NULL;
    }
}

static void *watch(void *context)
{
    struct rw_web *web = context;
    while (!wait_for(&web->stop, 1))
        rw_clients_cut_overdue(web->clients, rw_monotonic_ns());
    return NULL;
}

/* Takes `listener`. The threads leave all signals to the caller's. */
static bool start_threads(struct rw_web *web, int listener)
{
    struct MHD_OptionItem options[] = {
        {MHD_OPTION_LISTEN_SOCKET, listener, NULL},
        /* Those that were cut count until their threads have ended. */
        {MHD_OPTION_CONNECTION_LIMIT, (intptr_t)2 * MAX_CONNECTIONS, NULL},
        {MHD_OPTION_CONNECTION_TIMEOUT, IDLE_S, NULL},
        {MHD_OPTION_CONNECTION_MEMORY_LIMIT, HEADER_BYTES, NULL},
        {MHD_OPTION_NOTIFY_CONNECTION, (intptr_t)on_connection, web->clients},
        {MHD_OPTION_NOTIFY_COMPLETED, (intptr_t)on_served, NULL},
        {MHD_OPTION_END, 0, NULL},
    };
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    web->daemon =
        MHD_start_daemon(MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_THREAD_PER_CONNECTION | MHD_USE_ITC,
                         0, NULL, NULL, on_request, web, MHD_OPTION_ARRAY, options, MHD_OPTION_END);
    if (web->daemon)
        web->watching = (errno = pthread_create(&web->watcher, NULL, watch, web)) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return web->watching;
}

struct rw_web *rw_web_start(const struct rw_web_plan *plan, char **problem)
{
    struct rw_web *web = rw_calloc(1, sizeof(*web));
    web->site.source = plan->source;
    web->site.since_ns = plan->since_ns;
    web->site.started_ns = rw_clock_ns(CLOCK_REALTIME);
    pthread_mutex_init(&web->site.fleet_metrics.lock, NULL);
    sem_init(&web->renderers, 0, RENDERERS);
    sem_init(&web->stop, 0, 0);
    web->clients = rw_clients_create((struct rw_client_limits){
        MAX_CONNECTIONS, REQUEST_S * RW_SECOND, ANSWER_S * RW_SECOND, HELD_BYTES});

    int listener = -1;
    *problem = rw_access_open(&web->access, plan->address, plan->token_file, &listener);
    if (!*problem && !start_threads(web, listener))
        *problem = rw_format("cannot serve --http %s: %s", plan->address, strerror(errno));
    if (!*problem)
        return web;
    rw_web_stop(web);
    return NULL;
}

const char *rw_web_url(const struct rw_web *web)
{
    return web->access.url;
}

void rw_web_stop(struct rw_web *web)
{
    if (!web)
        return;
    sem_post(&web->stop);
    if (web->watching)
        pthread_join(web->watcher, NULL);
    if (web->daemon)
        MHD_stop_daemon(web->daemon);
    rw_clients_destroy(web->clients);
    sem_destroy(&web->stop);
    sem_destroy(&web->renderers);
    pthread_mutex_destroy(&web->site.fleet_metrics.lock);
    free(web->site.fleet_metrics.text);
    free(web);
}
