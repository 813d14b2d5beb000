#include "base/alloc.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/arith.h"

void *lk_alloc(int64_t count, size_t size, lk_error *err) {
    void *memory = calloc((size_t)lk_max(count, 1), size);
    if (!memory)
        lk_error_set(err, LK_ERR_RUN,
                     "out of memory for %.0f bytes; close other programs or train less at once",
                     (double)count * (double)size);
    return memory;
}

static int64_t limit_in(const char *root, const char *group, const char *name) {
    char path[2 * PATH_MAX], text[32] = "";
    snprintf(path, sizeof path, "%s%s/%s", root, group, name);
    FILE *file = fopen(path, "r");
    if (!file) return INT64_MAX;
    const int64_t limit = fgets(text, sizeof text, file) ? strtoll(text, NULL, 10) : 0;  // "max" reads as 0
    fclose(file);
    return limit > 0 ? limit : INT64_MAX;
}

// Any control group from this process's own up to the root may set a limit.
static int64_t group_limit(const char *root, char *group, const char *name) {
    int64_t limit = limit_in(root, group, name);
    for (char *slash; (slash = strrchr(group, '/'));) {
        *slash = '\0';
        limit = lk_min(limit, limit_in(root, group, name));
    }
    return limit;
}

int64_t lk_machine_memory(void) {
    int64_t bytes = (int64_t)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
    struct rlimit space;
    if (getrlimit(RLIMIT_AS, &space) == 0 && space.rlim_cur < (rlim_t)bytes) bytes = (int64_t)space.rlim_cur;

    FILE *groups = fopen("/proc/self/cgroup", "r");
    if (!groups) return bytes;
    for (char line[PATH_MAX]; fgets(line, sizeof line, groups);) {
        line[strcspn(line, "\n")] = '\0';
        char *version1 = strstr(line, ":memory:");
        if (version1)
            bytes =
                lk_min(bytes, group_limit("/sys/fs/cgroup/memory", version1 + 8, "memory.limit_in_bytes"));
        else if (strncmp(line, "0::", 3) == 0)
            bytes = lk_min(bytes, group_limit("/sys/fs/cgroup", line + 3, "memory.max"));
    }
    fclose(groups);
    return bytes;
}
