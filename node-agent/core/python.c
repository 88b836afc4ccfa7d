#include "python.h"

#include <fcntl.h>
#include <stdlib.h>

/* NOLINTBEGIN(readability-identifier-naming): they are CPython's. */
extern int Py_IsInitialized(void) __attribute__((weak, visibility("default")));
extern const char *Py_GetVersion(void) __attribute__((weak, visibility("default")));
extern void *PyGILState_GetThisThreadState(void) __attribute__((weak, visibility("default")));
extern char PyCode_Type __attribute__((weak, visibility("default")));
/* NOLINTEND(readability-identifier-naming) */

static bool is_python(void)
{
    return Py_IsInitialized && Py_GetVersion && PyGILState_GetThisThreadState && Py_IsInitialized();
}

int rw_python_describe(struct rw_segment *segment)
{
    if (!is_python())
        return -1;
    char *rest;
    uint32_t major = strtoul(Py_GetVersion(), &rest, 10);
    segment->python_code_type = (uintptr_t)&PyCode_Type;
    segment->python_version = major << 8 | (*rest == '.' ? strtoul(rest + 1, NULL, 10) : 0);
    return open("/proc/self/mem", O_RDONLY | O_CLOEXEC);
}

uint64_t rw_python_thread(void)
{
    return is_python() ? (uintptr_t)PyGILState_GetThisThreadState() : 0;
}
