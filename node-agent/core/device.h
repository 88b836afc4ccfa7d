/* What the GPU sources record. As in capture.h, all is thread-safe and does nothing while capture
 * is off. Times are nanoseconds of CLOCK_MONOTONIC, and not ticks. */
#ifndef RW_DEVICE_H
#define RW_DEVICE_H

#include "activity.h"
#include "annotation.h"
#include "capture.h"

/* The index of a name of this kind, which is RW_NAME_KERNEL or a later one; 0 past the limit. */
RW_EXPORT uint32_t rw_device_name(enum rw_name_kind kind, const char *text);

/* Says that the process uses a GPU, and returns the index of its name. The texts are as NVML gives
 * them, such as GPU-0a1b... and 0000:3b:00.0, or "" if unknown. One GPU must get the same texts
 * from all sources. */
RW_EXPORT uint32_t rw_device_define(const char *model, const char *uuid, const char *pci);

/* The region that a kernel belongs to if this thread launches it now, or 0. */
RW_EXPORT uint32_t rw_region_of_launch(void);

/* Returns false, and counts nothing, if the thread's ring is full. */
RW_EXPORT bool rw_device_activity(const struct rw_activity *activity);
RW_EXPORT void rw_device_dropped(uint64_t activities);

/* Says that every activity that began before this has been recorded, and that later ones may be
 * missing for now. The analysis waits for them. 0 says that no more come. */
RW_EXPORT void rw_device_hold(int64_t time_ns);

/* The use of a memory pool, now or at its peak. `reserved_bytes` is 0 if not known. */
RW_EXPORT void rw_device_pool(uint32_t device, uint32_t name, uint64_t used_bytes,
                              uint64_t reserved_bytes);

/* Declares a group of which the process knows only the size and its own place. */
RW_EXPORT uint32_t rw_group_define_place(uint64_t id, const char *name, uint32_t place,
                                         uint32_t size);

/* Shows that an operation has been in a GPU's queue since `event->begin`. Returns its slot, or -1
 * if all are taken. It takes no lock. */
RW_EXPORT int rw_device_call_open(const struct rw_event *event);

/* Shows that the GPU has started the operation in this slot, unless that is -1. */
RW_EXPORT void rw_device_call_start(int slot);

/* Records the operation with the GPU's times, unless `event` is NULL, and frees its slot, unless
 * that is -1. Any thread may call it. */
RW_EXPORT void rw_device_call_close(int slot, const struct rw_event *event);

/* Set by a source that records NCCL's operations, so that the others leave them out. */
RW_EXPORT extern _Atomic bool rw_device_calls_captured;

#endif
