#include "top_link.h"

#include "bounds.h"
#include "codec.h"
#include "gate.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

/* After an answer with no snapshot, and after a question with no answer. */
#define AGAIN_NS (50 * RW_MS)
#define UNANSWERED_NS RW_SECOND

int rw_top_link_open(struct rw_top_link *link, const char *addresses, const char *job,
                     const struct rw_key *key, int64_t interval_ns)
{
    *link = (struct rw_top_link){.context = zmq_ctx_new(), .interval_ns = interval_ns};
    link->socket = link->context ? zmq_socket(link->context, ZMQ_DEALER) : NULL;
    if (!link->socket)
        return -errno;
    rw_socket_set(link->socket, ZMQ_LINGER, 0);
    rw_socket_set(link->socket, ZMQ_IMMEDIATE, 1); /* so that only a working address is asked */
    rw_socket_set(link->socket, ZMQ_RCVHWM, 2);
    zmq_setsockopt(link->socket, ZMQ_MAXMSGSIZE, &(int64_t){RW_MAX_BATCH_BYTES}, sizeof(int64_t));
    if (!rw_key_use(key, link->socket))
        return -errno;

    char endpoint[320];
    bool any = false;
    if (job) {
        snprintf(endpoint, sizeof(endpoint), "ipc://@" RW_LOCAL_SOCKET_FORMAT, job);
        any = zmq_connect(link->socket, endpoint) == 0;
    }
    while (*addresses) {
        int length = (int)strcspn(addresses, ",");
        snprintf(endpoint, sizeof(endpoint), "tcp://%.*s", length, addresses);
        rw_socket_set(link->socket, ZMQ_IPV6, *addresses == '[');
        any |= zmq_connect(link->socket, endpoint) == 0;
        addresses += length + (addresses[length] == ',');
    }
    return any ? 0 : -EINVAL;
}

void rw_top_link_close(struct rw_top_link *link)
{
    if (link->socket)
        zmq_close(link->socket);
    if (link->context)
        zmq_ctx_term(link->context);
    *link = (struct rw_top_link){0};
}

static bool take_answer(struct rw_top_link *link, zmq_msg_t *message, struct rw_draft *draft)
{
    struct rw_arena arena = {0};
    const Rw__ToAgent *answer =
        rw_unpack(&rw__to_agent__descriptor, zmq_msg_data(message), zmq_msg_size(message), &arena);
    bool taken = answer && answer->snapshot.len && rw_draft_load(draft, answer->snapshot) &&
                 draft->report->live;
    if (taken && draft->report->job->id)
        snprintf(link->job, sizeof(link->job), "%s", draft->report->job->id);
    if (answer) {
        snprintf(link->refusal, sizeof(link->refusal), "%s", answer->refusal);
        link->job_ended = answer->job_ended;
        link->answered = true;
        link->waiting_ns = 0;
        link->ask_ns = rw_monotonic_ns() + (taken ? link->interval_ns : AGAIN_NS);
    }
    rw_arena_clear(&arena);
    return taken;
}

bool rw_top_link_poll(struct rw_top_link *link, struct rw_draft *draft)
{
    zmq_msg_t message;
    bool taken =
        rw_receive_parts(link->socket, &message, 1) == 1 && take_answer(link, &message, draft);
    zmq_msg_close(&message);

    int64_t now_ns = rw_monotonic_ns();
    if (now_ns < link->ask_ns)
        return taken;
    Rw__ToCoordinator question = RW__TO_COORDINATOR__INIT;
    question.version = RW_WIRE_VERSION;
    question.wants_snapshot = true;
    question.job = link->job;
    struct rw_arena arena = {0};
    ProtobufCBinaryData packed = rw_pack(&question.base, &arena);
    link->connected = zmq_send(link->socket, packed.data, packed.len, ZMQ_DONTWAIT) >= 0;
    rw_arena_clear(&arena);
    link->ask_ns = link->connected ? now_ns + UNANSWERED_NS : now_ns;
    link->waiting_ns = link->waiting_ns ? link->waiting_ns : now_ns;
    return taken;
}
