#include "listener.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

bool rw_listener_open(struct rw_listener *listener, const uint8_t *secret, int linger_ms,
                      int64_t max_message_bytes)
{
    listener->context = zmq_ctx_new();
    listener->socket = listener->context ? zmq_socket(listener->context, ZMQ_ROUTER) : NULL;
    if (!listener->socket)
        return false;
    rw_socket_set(listener->socket, ZMQ_LINGER, linger_ms);
    rw_socket_set(listener->socket, ZMQ_BACKLOG, SOMAXCONN);
    zmq_setsockopt(listener->socket, ZMQ_MAXMSGSIZE, &max_message_bytes, sizeof(max_message_bytes));
    listener->gate = secret ? rw_gate_open(listener->context, listener->socket, secret) : NULL;
    return !secret || listener->gate;
}

void rw_listener_close(struct rw_listener *listener)
{
    if (listener->socket)
        zmq_close(listener->socket);
    if (listener->gate)
        zmq_close(listener->gate);
    if (listener->context)
        zmq_ctx_term(listener->context);
}

int rw_listener_bind(struct rw_listener *listener, const char *address, bool ipv6, int port)
{
    char endpoint[128];
    size_t room = sizeof(endpoint);
    snprintf(endpoint, room, "tcp://%s:%d", address ? address : "*", port);
    rw_socket_set(listener->socket, ZMQ_IPV6, ipv6);
    if (zmq_bind(listener->socket, endpoint) < 0 ||
        zmq_getsockopt(listener->socket, ZMQ_LAST_ENDPOINT, endpoint, &room) < 0)
        return -1;
    return (int)strtol(strrchr(endpoint, ':') + 1, NULL, 10);
}
