#include "caller.h"

#include "bounds.h"
#include "codec.h"
#include "gate.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

int rw_caller_open(struct rw_caller *caller, const char *addresses, const char *job,
                   const struct rw_key *key)
{
    *caller = (struct rw_caller){.context = zmq_ctx_new()};
    caller->socket = caller->context ? zmq_socket(caller->context, ZMQ_DEALER) : NULL;
    if (!caller->socket)
        return -errno;
    rw_socket_set(caller->socket, ZMQ_LINGER, 0);
    rw_socket_set(caller->socket, ZMQ_IMMEDIATE, 1); /* so that only a working address is asked */
    rw_socket_set(caller->socket, ZMQ_RCVHWM, 2);
    zmq_setsockopt(caller->socket, ZMQ_MAXMSGSIZE, &(int64_t){RW_MAX_BATCH_BYTES}, sizeof(int64_t));
    if (!rw_key_use(key, caller->socket))
        return -errno;

    char endpoint[320];
    bool any = false;
    if (job) {
        snprintf(endpoint, sizeof(endpoint), "ipc://@" RW_LOCAL_SOCKET_FORMAT, job);
        any = zmq_connect(caller->socket, endpoint) == 0;
    }
    while (*addresses) {
        int length = (int)strcspn(addresses, ",");
        snprintf(endpoint, sizeof(endpoint), "tcp://%.*s", length, addresses);
        rw_socket_set(caller->socket, ZMQ_IPV6, *addresses == '[');
        any |= zmq_connect(caller->socket, endpoint) == 0;
        addresses += length + (addresses[length] == ',');
    }
    return any ? 0 : -EINVAL;
}

void rw_caller_close(struct rw_caller *caller)
{
    if (caller->socket)
        zmq_close(caller->socket);
    if (caller->context)
        zmq_ctx_term(caller->context);
    *caller = (struct rw_caller){0};
}

bool rw_caller_ask(struct rw_caller *caller, Rw__ToCoordinator *question)
{
    struct rw_arena arena = {0};
    question->version = RW_WIRE_VERSION;
    ProtobufCBinaryData packed = rw_pack(&question->base, &arena);
    bool sent = zmq_send(caller->socket, packed.data, packed.len, ZMQ_DONTWAIT) >= 0;
    rw_arena_clear(&arena);
    return sent;
}

const Rw__ToAgent *rw_caller_receive(struct rw_caller *caller, struct rw_arena *arena)
{
    zmq_msg_t part;
    const Rw__ToAgent *answer = NULL;
    if (rw_receive_parts(caller->socket, &part, 1) == 1)
        answer =
            rw_unpack(&rw__to_agent__descriptor, zmq_msg_data(&part), zmq_msg_size(&part), arena);
    zmq_msg_close(&part);
    return answer;
}
