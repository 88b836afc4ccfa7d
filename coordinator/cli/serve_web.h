/* What the HTTP side of `serve` shows. */
#ifndef RW_SERVE_WEB_H
#define RW_SERVE_WEB_H

#include "desk.h"
#include "web.h"

struct rw_web_source rw_serve_web_source(struct rw_desk *desk);

#endif
