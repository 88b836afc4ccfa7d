#include "top_screen.h"

#include "top_view.h"

#include <locale.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>
#include <wchar.h>

#define NCURSES_WIDECHAR 1
#include <curses.h>

#define MAX_COLUMNS 1024
#define CONTROL_L 12

/* With fewer lines, none is spent on gaps or on the keys. */
#define ROOMY_LINES 16
#define KEYS_LINES 7

struct screen {
    struct rw_view view;
    attr_t styles[RW_STYLE_COUNT];
    enum rw_view_part shown; /* the part that scrolls */
    int64_t first;           /* of its lines */
    int64_t page;
};

static volatile sig_atomic_t stop_signal;

static void stop(int number)
{
    stop_signal = number;
}

static void choose_styles(struct screen *screen)
{
    static const short colours[] = {[RW_STYLE_GOOD] = COLOR_GREEN,
                                    [RW_STYLE_WARNING] = COLOR_YELLOW,
                                    [RW_STYLE_BAD] = COLOR_RED};
    attr_t *styles = screen->styles;
    styles[RW_STYLE_STRONG] = styles[RW_STYLE_WARNING] = styles[RW_STYLE_BAD] = A_BOLD;
    styles[RW_STYLE_HEADING] = A_REVERSE;
    const char *no_colour = getenv("NO_COLOR");
    if ((no_colour && *no_colour) || !has_colors() || start_color() == ERR)
        return;
    short background = use_default_colors() == OK ? -1 : COLOR_BLACK;
    for (int style = RW_STYLE_GOOD; style <= RW_STYLE_BAD; style++)
        if (init_pair((short)style, colours[style], background) == OK)
            styles[style] |= COLOR_PAIR(style);
}

/* Cuts the line at the screen's edge. What the locale cannot show becomes `?`. */
static void draw_line(const struct screen *screen, int row, const char *text, enum rw_style style)
{
    wchar_t wide[MAX_COLUMNS + 1];
    int count = 0, columns = 0;
    while (*text && count < MAX_COLUMNS) {
        unsigned char lead = (unsigned char)*text++;
        wchar_t code = lead < 0x80 ? lead : lead & (lead < 0xe0 ? 0x1f : lead < 0xf0 ? 0x0f : 0x07);
        for (; (*text & 0xc0) == 0x80; text++)
            code = code << 6 | (*text & 0x3f);
        int width = MB_CUR_MAX > 1 || code < 0x80 ? wcwidth(code) : -1;
        columns += width > 0 ? width : 1;
        if (columns > COLS)
            break;
        wide[count++] = width > 0 ? code : L'?';
    }
    for (; style == RW_STYLE_HEADING && columns < COLS && count < MAX_COLUMNS; columns++)
        wide[count++] = L' ';
    attrset(screen->styles[style]);
    mvaddnwstr(row, 0, wide, count);
}

/* Draws what fits of a part in `room` lines, and returns the next row. */
static int draw_part(const struct screen *screen, enum rw_view_part part, int row, int room)
{
    size_t count = screen->view.parts[part].count;
    bool cut = count > (size_t)room && room > 2;
    for (size_t i = 0; i < count && (int)i < room - cut; i++) {
        const struct rw_line *line = &screen->view.parts[part].items[i];
        draw_line(screen, row++, line->text, line->style);
    }
    if (cut) {
        char more[64];
        snprintf(more, sizeof(more), "  ... and %zu more", count - room + 1);
        draw_line(screen, row++, more, RW_STYLE_PLAIN);
    }
    return row + (count && room > 0 && LINES >= ROOMY_LINES);
}

static void draw_keys(const struct screen *screen, int64_t total)
{
    static const char *const names[] = {
        [RW_VIEW_CALLS] = "calls", [RW_VIEW_RANKS] = "ranks", [RW_VIEW_DETAILS] = "lines"};
    char place[96] = "", text[192];
    if (total > screen->page)
        snprintf(place, sizeof(place), "   %s %lld-%lld of %lld", names[screen->shown],
                 (long long)screen->first + 1, (long long)screen->first + screen->page,
                 (long long)total);
    snprintf(text, sizeof(text), "q quit  r ranks  f findings  c calls  arrows scroll%s", place);
    draw_line(screen, LINES - 1, text, RW_STYLE_HEADING);
}

static void draw(struct screen *screen)
{
    erase();
    const struct rw_view *view = &screen->view;
    int bottom = LINES - (LINES >= KEYS_LINES);
    int row = draw_part(screen, RW_VIEW_HEAD, 0, (int)rw_min(bottom, 4));
    if (screen->shown != RW_VIEW_DETAILS || !view->parts[RW_VIEW_DETAILS].count)
        row =
            draw_part(screen, RW_VIEW_FINDINGS, row, (int)rw_max(row < bottom, (bottom - row) / 4));
    if (screen->shown == RW_VIEW_RANKS && bottom - row >= 8)
        row = draw_part(screen, RW_VIEW_CALLS, row, (bottom - row) / 3);

    const struct rw_line *lines = view->parts[screen->shown].items;
    int64_t total = (int64_t)view->parts[screen->shown].count;
    if (total && screen->shown != RW_VIEW_DETAILS) {
        if (bottom - row > (total > 1))
            draw_line(screen, row++, lines->text, lines->style);
        lines++;
        total--;
    }
    screen->page = rw_max(1, bottom - row);
    screen->first = rw_max(0, rw_min(screen->first, total - screen->page));
    for (int64_t i = screen->first; i < total && row < bottom; i++)
        draw_line(screen, row++, lines[i].text, lines[i].style);
    if (bottom < LINES)
        draw_keys(screen, total);
    refresh();
}

/* Returns whether to go on. */
static bool press(struct screen *screen, int key)
{
    enum rw_view_part shown = key == 'r'   ? RW_VIEW_RANKS
                              : key == 'f' ? RW_VIEW_DETAILS
                              : key == 'c' ? RW_VIEW_CALLS
                                           : screen->shown;
    if (shown != screen->shown || key == KEY_HOME || key == 'g')
        screen->first = 0;
    else if (key == KEY_END || key == 'G')
        screen->first = INT32_MAX;
    else if (key == KEY_DOWN || key == 'j')
        screen->first++;
    else if (key == KEY_UP || key == 'k')
        screen->first--;
    else if (key == KEY_NPAGE || key == ' ')
        screen->first += screen->page;
    else if (key == KEY_PPAGE || key == 'b')
        screen->first -= screen->page;
    else if (key == CONTROL_L)
        clearok(curscr, TRUE);
    screen->shown = shown;
    return key != 'q' && key != 'Q';
}

static void show(struct rw_top_source *source, int keyboard)
{
    struct screen screen = {.shown = RW_VIEW_RANKS};
    choose_styles(&screen);
    for (bool going = true, first = true; going && !stop_signal && source->state < RW_TOP_ENDED;
         first = false) {
        int key = getch();
        /* A terminal that is gone gives no key, at once and for ever. */
        struct pollfd input = {.fd = keyboard, .events = POLLIN};
        if (key == ERR && poll(&input, 1, RW_TOP_POLL_MS) > 0 && (input.revents & ~POLLIN))
            break;
        bool changed = rw_top_source_poll(source) || key == KEY_RESIZE || first;
        if (changed) {
            rw_view_clear(&screen.view);
            rw_view_make(&screen.view, source->draft.report, source->notice, COLS - 1);
        }
        going = press(&screen, key);
        if ((changed || key != ERR) && source->state < RW_TOP_ENDED)
            draw(&screen);
    }
    rw_view_clear(&screen.view);
}

bool rw_top_screen(struct rw_top_source *source)
{
    /* Keys come from the terminal, whatever stdin is. */
    FILE *keyboard = isatty(STDIN_FILENO) ? stdin : fopen("/dev/tty", "re");
    setlocale(LC_CTYPE, "");
    static const int signals[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT};
    for (size_t i = 0; i < RW_COUNT_OF(signals); i++)
        signal(signals[i], stop);
    SCREEN *terminal = keyboard ? newterm(NULL, stdout, keyboard) : NULL;
    if (terminal) {
        cbreak();
        noecho();
        curs_set(0);
        keypad(stdscr, TRUE);
        nodelay(stdscr, TRUE);
        set_escdelay(RW_TOP_POLL_MS);
        source->patient = true;
        show(source, fileno(keyboard));
        endwin();
        delscreen(terminal);
    }
    if (keyboard && keyboard != stdin)
        fclose(keyboard);
    for (size_t i = 0; i < RW_COUNT_OF(signals); i++)
        signal(signals[i], SIG_DFL);
    if (stop_signal)
        raise(stop_signal);
    return terminal != NULL;
}
