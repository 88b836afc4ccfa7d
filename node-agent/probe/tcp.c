/* The network probe. The two hosts take turns to send blocks, and time each until the other says
 * that it has it all. So no buffer makes a link look fast, and a pause costs only its own block. */
#include "kernel_files.h"
#include "pair.h"

#include <arpa/inet.h>
#include <netinet/tcp.h>

#define FIRST_BYTES (64 << 10)
#define USUAL_BYTES (1 << 20)
#define MOST_BYTES (16 << 20)
#define PIECE_BYTES (256 << 10)
#define NO_MORE UINT32_MAX

/* Blocks grow to the usual size unless they take this long, and beyond it until they take that. */
#define SLOW_BLOCK_NS (40 * RW_MS)
#define QUICK_BLOCK_NS RW_MS

#define LEAST_BLOCKS 3
#define MAX_BLOCKS 1024
#define MOST_WINDOWS 3
#define LEAST_PINGS 5
#define MAX_PINGS 200

/* With this many segments sent again, and this share of all, the pauses are the link's own. */
#define LOSSY_SEGMENTS 16
#define LOSSY_SHARE 0.002

/* A side that waits for a core for this share of the time may be what limits the rate. */
#define CROWDED_SHARE 0.2

static char piece[PIECE_BYTES];

/* Returns the time that it took, or 0 on a failure. */
static int64_t send_block(struct rw_pair *pair, uint32_t bytes)
{
    int64_t began_ns = rw_monotonic_ns();
    uint32_t header = htonl(bytes);
    bool going = rw_pair_send(pair, pair->out, &header, sizeof(header));
    for (int64_t left = bytes == NO_MORE ? 0 : bytes; going && left > 0; left -= PIECE_BYTES)
        going = rw_pair_send(pair, pair->out, piece, (size_t)rw_min(left, PIECE_BYTES));
    going = going && rw_pair_receive(pair, pair->out, &header, 1);
    return going ? rw_max(1, rw_monotonic_ns() - began_ns) : 0;
}

static bool receive_blocks(struct rw_pair *pair)
{
    bool going = true;
    for (uint32_t header = 0; going && header != NO_MORE;) {
        going = rw_pair_receive(pair, pair->in, &header, sizeof(header));
        for (int64_t left = header == NO_MORE ? 0 : ntohl(header); going && left > 0;
             left -= PIECE_BYTES)
            going = rw_pair_receive(pair, pair->in, piece, (size_t)rw_min(left, PIECE_BYTES));
        going = going && rw_pair_send(pair, pair->in, "", 1);
    }
    return going;
}

static bool time_pings(struct rw_pair *pair)
{
    int64_t best_ns = INT64_MAX, until_ns = rw_monotonic_ns() + pair->work->order->window_ns / 8;
    for (int i = 0; best_ns && i < MAX_PINGS && (i < LEAST_PINGS || rw_monotonic_ns() < until_ns);
         i++)
        best_ns = rw_min(best_ns, send_block(pair, 0));
    if (best_ns)
        rw_work_figure(pair->work, RW_MEASURE_LATENCY, (double)best_ns / 2 / RW_SECOND);
    return best_ns != 0;
}

static bool is_lossy(int fd, double bytes)
{
    struct tcp_info info;
    return getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof(info)}) == 0 &&
           info.tcpi_total_retrans >= LOSSY_SEGMENTS &&
           (double)info.tcpi_total_retrans * info.tcpi_snd_mss >= LOSSY_SHARE * bytes;
}

struct moment {
    int64_t wall_ns;
    double queued_ns;
};

static struct moment now(void)
{
    char text[128], *rest;
    rw_read_kernel_file(NULL, text, sizeof(text), "/proc/thread-self/schedstat");
    strtod(text, &rest);
    return (struct moment){rw_monotonic_ns(), strtod(rest, NULL)};
}

static bool was_crowded(struct moment since)
{
    struct moment until = now();
    return until.queued_ns - since.queued_ns >
           CROWDED_SHARE * (double)(until.wall_ns - since.wall_ns);
}

/* The first half of the window is for TCP to gather speed, and to use up a limiter's burst. */
static bool time_blocks(struct rw_pair *pair)
{
    struct moment began = now();
    int64_t window_ns = pair->work->order->window_ns;
    double rates[MAX_BLOCKS], all_bytes = 0, counted_bytes = 0, counted_ns = 0;
    size_t count = 0;
    uint32_t bytes = FIRST_BYTES;
    for (int64_t passed_ns = 0;
         count < MAX_BLOCKS && passed_ns < (count < LEAST_BLOCKS ? MOST_WINDOWS : 1) * window_ns;) {
        int64_t took_ns = send_block(pair, bytes);
        if (!took_ns)
            return false;
        passed_ns = rw_monotonic_ns() - began.wall_ns;
        all_bytes += bytes;
        if (passed_ns >= window_ns / 2) {
            rates[count++] = bytes / (double)took_ns;
            counted_bytes += bytes;
            counted_ns += (double)took_ns;
        }
        if (bytes < MOST_BYTES && took_ns < (bytes < USUAL_BYTES ? SLOW_BLOCK_NS : QUICK_BLOCK_NS))
            bytes *= 2;
    }
    rw_work_figure(pair->work, RW_MEASURE_SEND,
                   is_lossy(pair->out, all_bytes)
                       ? counted_bytes / counted_ns
                       : rw_quantile(rates, count, was_crowded(began) ? 1 : 0.75));
    return true;
}

static bool send_blocks(struct rw_pair *pair)
{
    return time_pings(pair) && time_blocks(pair) && send_block(pair, NO_MORE);
}

void rw_measure_tcp_pair(struct rw_work *work)
{
    struct rw_pair pair;
    if (rw_pair_open(&pair, work)) {
        struct moment began = now();
        if (work->order->goes_first ? send_blocks(&pair) && receive_blocks(&pair)
                                    : receive_blocks(&pair) && send_blocks(&pair))
            work->result.disturbed = was_crowded(began);
    }
    rw_pair_close(&pair);
}
