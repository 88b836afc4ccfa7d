#include "html_parts.h"

#include "words.h"

#include <string.h>

/* A command can be as long as a script. */
#define MOST_TEXT_BYTES 4096

void rw_html_text(const char *text, FILE *out)
{
    char *printable = rw_printable(text, MOST_TEXT_BYTES);
    for (const char *at = printable; *at; at++) {
        if (strchr("&<>\"'", *at))
            fprintf(out, "&#%d;", *at);
        else
            fputc(*at, out);
    }
    free(printable);
}

void rw_html_between(const char *before, const char *text, const char *after, FILE *out)
{
    fputs(before, out);
    rw_html_text(text, out);
    fputs(after, out);
}

void rw_html_head(const char *title, enum rw_html_needs needs, FILE *out)
{
    fprintf(out,
            "<!DOCTYPE html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n"
            "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; "
            "base-uri 'none'; form-action '%s'; img-src data:; style-src 'sha256-",
            needs == RW_HTML_FORM ? "self" : "none");
    rw_put_base64(rw_page_style.sha256, sizeof(rw_page_style.sha256), out);
    if (needs == RW_HTML_SCRIPT) {
        fputs("'; script-src 'sha256-", out);
        rw_put_base64(rw_page_script.sha256, sizeof(rw_page_script.sha256), out);
    }
    fputs("'\">\n<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n"
          "<link rel=\"icon\" href=\"data:,\">\n",
          out);
    rw_html_between("<title>", title, " - rankwatch</title>\n", out);
    fprintf(out, "<style>%s</style>\n</head>\n", rw_page_style.text);
}
