#include "access.h"
#include "base.h"
#include "clients.h"
#include "unit.h"

#include <sys/socket.h>
#include <unistd.h>

#define MIB ((size_t)1 << 20)

static const struct rw_client_limits limits = {3, 10 * RW_SECOND, 60 * RW_SECOND, 10 * MIB};

struct peer {
    int ends[2];
    struct rw_client *client;
};

static struct peer arrive(struct rw_clients *clients, int second)
{
    struct peer peer;
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, peer.ends), 0);
    peer.client = rw_clients_add(clients, peer.ends[0], second * RW_SECOND);
    return peer;
}

static bool is_cut(struct peer peer)
{
    return recv(peer.ends[1], &(char){0}, 1, MSG_DONTWAIT) == 0;
}

static void end_all(struct rw_clients *clients, const struct peer *peers, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        rw_client_remove(peers[i].client);
        close(peers[i].ends[0]);
        close(peers[i].ends[1]);
    }
    rw_clients_destroy(clients);
}

static void each_stage_has_its_own_time(void **state)
{
    (void)state;
    struct rw_clients *clients = rw_clients_create(limits);
    struct peer peers[] = {arrive(clients, 0), arrive(clients, 0), arrive(clients, 0)};
    rw_client_asked(peers[1].client, RW_SECOND);
    rw_client_asked(peers[2].client, RW_SECOND);
    rw_clients_cut_overdue(clients, 9 * RW_SECOND);
    assert_false(is_cut(peers[0]));
    rw_client_served(peers[2].client, 55 * RW_SECOND);
    rw_clients_cut_overdue(clients, 56 * RW_SECOND);
    assert_true(is_cut(peers[0]) && !is_cut(peers[1]));
    rw_clients_cut_overdue(clients, 62 * RW_SECOND);
    assert_true(is_cut(peers[1]) && !is_cut(peers[2]));
    end_all(clients, peers, RW_COUNT_OF(peers));
}

static void a_newcomer_takes_the_place_of_the_longest_silent(void **state)
{
    (void)state;
    struct rw_clients *clients = rw_clients_create(limits);
    struct peer peers[5] = {arrive(clients, 0), arrive(clients, 1), arrive(clients, 2)};
    rw_client_asked(peers[0].client, 0);
    peers[3] = arrive(clients, 3);
    assert_true(!is_cut(peers[0]) && is_cut(peers[1]) && !is_cut(peers[2]));
    rw_client_asked(peers[2].client, 4 * RW_SECOND);
    rw_client_asked(peers[3].client, 4 * RW_SECOND);
    peers[4] = arrive(clients, 5);
    assert_true(is_cut(peers[0]) && !is_cut(peers[2]) && !is_cut(peers[3]));
    end_all(clients, peers, RW_COUNT_OF(peers));
}

static void answers_on_their_way_are_bounded(void **state)
{
    (void)state;
    struct rw_clients *clients = rw_clients_create(limits);
    struct peer peers[] = {arrive(clients, 0), arrive(clients, 0)};
    assert_true(rw_client_hold(peers[0].client, 20 * MIB));
    assert_false(rw_client_hold(peers[1].client, MIB));
    assert_true(rw_client_hold(peers[1].client, 1000));
    rw_client_served(peers[0].client, 0);
    assert_true(rw_client_hold(peers[1].client, MIB));
    end_all(clients, peers, RW_COUNT_OF(peers));
}

static void only_the_whole_token_matches(void **state)
{
    (void)state;
    const struct rw_access access = {.token = "0123456789abcdef"};
    assert_true(rw_access_token_matches(&access, "0123456789abcdef"));
    const char *wrong[] = {NULL, "", "0123456789abcde", "0123456789abcdef0", "1123456789abcdef"};
    for (size_t i = 0; i < RW_COUNT_OF(wrong); i++)
        assert_false(rw_access_token_matches(&access, wrong[i]));
    assert_false(rw_access_token_matches(&(struct rw_access){0}, ""));
}

static void no_web_site_can_have_an_own_host(void **state)
{
    (void)state;
    const struct rw_access access = {.host = "head"};
    const char *own[] = {NULL,      "localhost", "LocalHost:80", "127.0.0.1:1",
                         "[::1]:1", "[::1]",     "head:1"};
    const char *other[] = {"", "site.example", "localhost.example:1", "127.0.0.1.example",
                           "head.example"};
    for (size_t i = 0; i < RW_COUNT_OF(own); i++)
        assert_true(rw_access_host_is_own(&access, own[i]));
    for (size_t i = 0; i < RW_COUNT_OF(other); i++)
        assert_false(rw_access_host_is_own(&access, other[i]));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_stage_has_its_own_time),
        cmocka_unit_test(a_newcomer_takes_the_place_of_the_longest_silent),
        cmocka_unit_test(answers_on_their_way_are_bounded),
        cmocka_unit_test(only_the_whole_token_matches),
        cmocka_unit_test(no_web_site_can_have_an_own_host),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
