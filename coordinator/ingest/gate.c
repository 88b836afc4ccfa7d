#include "gate.h"

#include "base.h"

#include <errno.h>
#include <string.h>

/* Without a handler, CURVE admits anyone who knows the server's public key. */
void *rw_gate_open(void *context, void *socket, const uint8_t secret[RW_CURVE_BYTES])
{
    void *gate = zmq_socket(context, ZMQ_REP);
    if (!gate ||
        (rw_socket_set(gate, ZMQ_LINGER, 0) == 0 && zmq_bind(gate, "inproc://zeromq.zap.01") == 0 &&
         rw_socket_set(socket, ZMQ_CURVE_SERVER, 1) == 0 &&
         zmq_setsockopt(socket, ZMQ_CURVE_SECRETKEY, secret, RW_CURVE_BYTES) == 0 &&
         zmq_setsockopt(socket, ZMQ_ZAP_DOMAIN, "rankwatch", strlen("rankwatch")) == 0))
        return gate;
    int error = errno;
    zmq_close(gate);
    errno = error;
    return NULL;
}

size_t rw_receive_parts(void *socket, zmq_msg_t *parts, size_t room)
{
    for (size_t i = 0; i < room; i++)
        zmq_msg_init(&parts[i]);
    size_t count = 0;
    for (bool more = true; more; count++) {
        zmq_msg_t *part = &parts[count < room ? count : room - 1];
        if (zmq_msg_recv(part, socket, ZMQ_DONTWAIT) < 0)
            break;
        more = zmq_msg_more(part);
    }
    return count;
}

bool rw_gate_is_job_key(void *context, const char *client)
{
    char own[RW_CURVE_TEXT_BYTES];
    rw_curve_format(((const struct rw_key *)context)->client_public, own);
    return strcmp(own, client) == 0;
}

/* The ZeroMQ Authentication Protocol: the request's second part is its id, and its seventh the
 * client's key. */
void rw_gate_answer(void *gate, rw_gate_rule *admits, void *context)
{
    zmq_msg_t parts[7];
    size_t count = rw_receive_parts(gate, parts, RW_COUNT_OF(parts));
    if (count) {
        char client[RW_CURVE_TEXT_BYTES] = "";
        if (count == RW_COUNT_OF(parts) && zmq_msg_size(&parts[6]) == RW_CURVE_BYTES)
            rw_curve_format(zmq_msg_data(&parts[6]), client);
        bool admitted = *client && admits(context, client);
        zmq_send(gate, "1.0", 3, ZMQ_SNDMORE);
        zmq_send(gate, zmq_msg_data(&parts[1]), zmq_msg_size(&parts[1]), ZMQ_SNDMORE);
        zmq_send(gate, admitted ? "200" : "400", 3, ZMQ_SNDMORE);
        zmq_send(gate, "", 0, ZMQ_SNDMORE);
        zmq_send(gate, client, admitted ? strlen(client) : 0, ZMQ_SNDMORE);
        zmq_send(gate, "", 0, 0);
    }
    for (size_t i = 0; i < RW_COUNT_OF(parts); i++)
        zmq_msg_close(&parts[i]);
}
