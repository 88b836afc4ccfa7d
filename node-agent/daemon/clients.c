#include "clients.h"

#include "event.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

/* A caller sends its request right after it connects. */
#define REQUEST_TIMEOUT_NS (10 * RW_SECOND)

static void hang_up(struct rw_client *client)
{
    if (client->socket >= 0)
        close(client->socket);
    client->socket = -1;
}

static void answer(struct rw_client *client)
{
    send(client->socket, "", 1, MSG_NOSIGNAL | MSG_DONTWAIT);
    hang_up(client);
}

void rw_clients_notice(struct rw_clients *clients, const struct rw_request *request)
{
    for (size_t i = 0; i < clients->notice_count; i++)
        if (clients->notices[i].notice == request->notice &&
            (request->notice != RW_NOTICE_REDUCED ||
             strcmp(clients->notices[i].text, request->text) == 0))
            return;
    if (clients->notice_count < RW_MAX_NOTICES)
        clients->notices[clients->notice_count++] = *request;
}

static bool watch(int alarm, int fd)
{
    return epoll_ctl(alarm, EPOLL_CTL_ADD, fd, &(struct epoll_event){.events = EPOLLIN}) == 0;
}

int rw_clients_alarm(int listener)
{
    int alarm = epoll_create1(EPOLL_CLOEXEC);
    return watch(alarm, listener) ? alarm : listener;
}

void rw_clients_signal(const struct rw_clients *clients, int number)
{
    for (size_t i = 0; i < clients->list.count; i++) {
        const struct rw_client *client = &clients->list.items[i];
        if (client->process && !client->dead && kill(client->pid, number) == 0)
            kill(client->pid, SIGCONT);
    }
}

/* Returns whether the process of that id has taken the descriptor. */
static bool give_memory(struct rw_clients *clients, int pid, int fd)
{
    for (size_t i = clients->list.count; fd >= 0 && i-- > 0;) {
        if (clients->list.items[i].pid == pid && clients->list.items[i].process) {
            rw_vitals_set_memory(rw_process_vitals(clients->list.items[i].process), fd);
            return true;
        }
    }
    return false;
}

static void serve(struct rw_clients *clients, struct rw_client *client)
{
    struct rw_request request;
    int fd;
    int pid = rw_handshake_receive(client->socket, &request, &fd);
    if (pid <= 0) {
        client->dead =
            pid != -EAGAIN || rw_monotonic_ns() - client->accepted_ns > REQUEST_TIMEOUT_NS;
        return;
    }
    client->pid = pid;
#ifdef SYS_pidfd_open
    client->pidfd = (int)syscall(SYS_pidfd_open, pid, 0);
#endif
    client->watched = watch(clients->alarm, client->pidfd);
    if (request.type == RW_REQUEST_MEMORY) {
        client->dead = true; /* it holds nothing */
        /* The same process's earlier call may have been accepted just before it had spoken. */
        for (struct rw_client *earlier = clients->list.items; earlier < client; earlier++)
            if (!earlier->pid && !earlier->dead)
                serve(clients, earlier);
        fd = give_memory(clients, pid, fd) ? -1 : fd;
    } else if (request.type == RW_REQUEST_ATTACH) {
        client->process = rw_process_create(++clients->processes_seen, pid, &request, fd);
        if (!client->process)
            rw_clients_notice(clients,
                              &(struct rw_request){.notice = RW_NOTICE_NO_CAPTURE,
                                                   .text = "the agent cannot map its rings"});
    } else if (request.type == RW_REQUEST_NOTICE) {
        rw_clients_notice(clients, &request);
    }
    if (fd >= 0)
        close(fd);
    if (request.type != RW_REQUEST_LINKED)
        answer(client);
}

/* Asking the alarm costs far less than asking of each client. */
static bool surely_no_news(const struct rw_clients *clients)
{
    for (size_t i = 0; i < clients->list.count; i++)
        if (!clients->list.items[i].watched)
            return false;
    return epoll_wait(clients->alarm, &(struct epoll_event){0}, 1, 0) == 0;
}

/* Marks the dead, of whom their sockets say nothing, as forked workers inherit those. Returns
 * whether someone new is calling. */
static bool look(struct rw_clients *clients)
{
    if (surely_no_news(clients))
        return false;
    size_t count = clients->list.count;
    struct pollfd *polls = rw_calloc(count + 1, sizeof(*polls));
    for (size_t i = 0; i < count; i++)
        polls[i] = (struct pollfd){.fd = clients->list.items[i].pidfd, .events = POLLIN};
    polls[count] = (struct pollfd){.fd = clients->listener, .events = POLLIN};
    poll(polls, count + 1, 0);
    for (size_t i = 0; i < clients->list.count; i++) {
        struct rw_client *client = &clients->list.items[i];
        bool was_dead = client->dead;
        if (client->pidfd >= 0)
            client->dead |= polls[i].revents != 0;
        else if (client->pid)
            client->dead |= kill(client->pid, 0) < 0 && errno == ESRCH;
        if (client->dead && !was_dead && client->process)
            rw_vitals_note_death(rw_process_vitals(client->process), client->pid, client->pidfd);
    }
    bool calling = polls[count].revents;
    free(polls);
    return calling;
}

/* A death is then seen only at the next look. Returns whether there was one to give up. */
static bool give_up_pidfd(struct rw_clients *clients)
{
    for (size_t i = 0; i < clients->list.count; i++) {
        struct rw_client *client = &clients->list.items[i];
        if (client->pidfd >= 0) {
            close(client->pidfd);
            client->pidfd = -1;
            client->watched = false;
            return true;
        }
    }
    return false;
}

/* Returns whether it has them all. */
static bool keep_spares(struct rw_clients *clients)
{
    for (size_t i = 0; i < RW_SPARE_DESCRIPTORS; i++) {
        while (clients->spares[i] <= 0) {
            clients->spares[i] = fcntl(clients->listener, F_DUPFD_CLOEXEC, 1);
            if (clients->spares[i] < 0 && !give_up_pidfd(clients))
                return false;
        }
    }
    return true;
}

static void free_spares(struct rw_clients *clients)
{
    for (size_t i = 0; i < RW_SPARE_DESCRIPTORS; i++) {
        if (clients->spares[i] > 0)
            close(clients->spares[i]);
        clients->spares[i] = 0;
    }
}

/* One at a time, as a segment that finds no descriptor is gone for good, while a caller that is
 * not accepted keeps its place. Returns false if one had to be left. */
static bool take_callers(struct rw_clients *clients)
{
    while (keep_spares(clients)) {
        free_spares(clients);
        int socket = accept4(clients->listener, NULL, NULL, SOCK_CLOEXEC);
        if (socket < 0)
            return errno != EMFILE && errno != ENFILE;
        RW_PUSH(
            clients->list,
            (struct rw_client){.socket = socket, .pidfd = -1, .accepted_ns = rw_monotonic_ns()});
        serve(clients, &clients->list.items[clients->list.count - 1]);
    }
    return false;
}

void rw_clients_update(struct rw_clients *clients, bool linked)
{
    bool was_starved = clients->starved;
    clients->starved = look(clients) && !take_callers(clients);
    if (was_starved && clients->starved)
        rw_clients_notice(clients, &(struct rw_request){
                                       .notice = RW_NOTICE_REDUCED,
                                       .text = "An agent ran out of file descriptors (see ulimit "
                                               "-n), so its ranks were taken late or not at all."});
    for (size_t i = 0; i < clients->list.count; i++) {
        struct rw_client *client = &clients->list.items[i];
        if (!client->pid) {
            free_spares(clients);
            serve(clients, client);
        }
        if (client->pid && client->socket >= 0 && linked)
            answer(client);
    }

    size_t kept = 0;
    for (size_t i = 0; i < clients->list.count; i++) {
        struct rw_client *client = &clients->list.items[i];
        if (!client->dead || client->process) {
            clients->list.items[kept++] = *client;
            continue;
        }
        hang_up(client);
        if (client->pidfd >= 0)
            close(client->pidfd);
    }
    clients->list.count = kept;
    keep_spares(clients);
}
