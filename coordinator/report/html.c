#include "format.h"

void rw_render_html(const Rw__Report *report, FILE *out)
{
    (void)report;
    (void)out;
}
