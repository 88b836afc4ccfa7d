#include "netlink.h"

#include <stdint.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

/* The kernel fills no larger a part of a dump. */
#define PART_BYTES 32768

static bool read_answers(int fd, bool dump, void (*take)(void *, struct rw_bytes), void *context)
{
    char part[PART_BYTES];
    for (;;) {
        /* The kernel answers within the calls, so there is never anything to wait for. */
        ssize_t length = recv(fd, part, sizeof(part), MSG_DONTWAIT);
        if (length <= 0)
            return false;
        struct nlmsghdr header;
        for (size_t at = 0; at + sizeof(header) <= (size_t)length;
             at += NLMSG_ALIGN(header.nlmsg_len)) {
            memcpy(&header, part + at, sizeof(header));
            if (header.nlmsg_len < sizeof(header) || header.nlmsg_len > length - at ||
                header.nlmsg_type == NLMSG_ERROR)
                return false;
            struct rw_bytes answer = {part + at + sizeof(header),
                                      header.nlmsg_len - sizeof(header)};
            if (header.nlmsg_type == NLMSG_DONE) {
                int error;
                rw_netlink_copy(&error, sizeof(error), answer);
                return error == 0;
            }
            take(context, answer);
        }
        if (!dump)
            return true;
    }
}

bool rw_netlink_ask(struct rw_question question,
                    void (*take)(void *context, struct rw_bytes answer), void *context)
{
    struct {
        struct nlmsghdr header;
        char body[128];
    } request = {.header = {.nlmsg_len = NLMSG_LENGTH(question.size),
                            .nlmsg_type = question.type,
                            .nlmsg_flags = NLM_F_REQUEST | (question.dump ? NLM_F_DUMP : 0)}};
    memcpy(request.body, question.body, question.size);
    int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, question.protocol);
    if (fd < 0)
        return false;
    bool whole = send(fd, &request, request.header.nlmsg_len, 0) > 0 &&
                 read_answers(fd, question.dump, take, context);
    close(fd);
    return whole;
}

struct rw_bytes rw_netlink_find(struct rw_bytes bytes, size_t skip, int type)
{
    struct nlattr header;
    for (size_t at = NLMSG_ALIGN(skip); at + sizeof(header) <= bytes.size;
         at += NLMSG_ALIGN(header.nla_len)) {
        memcpy(&header, bytes.data + at, sizeof(header));
        if (header.nla_len < sizeof(header) || header.nla_len > bytes.size - at)
            break;
        if ((header.nla_type & NLA_TYPE_MASK) == type)
            return (struct rw_bytes){bytes.data + at + sizeof(header),
                                     header.nla_len - sizeof(header)};
    }
    return (struct rw_bytes){NULL, 0};
}

bool rw_netlink_copy(void *out, size_t size, struct rw_bytes bytes)
{
    memset(out, 0, size);
    if (bytes.data)
        memcpy(out, bytes.data, bytes.size < size ? bytes.size : size);
    return bytes.data != NULL;
}
