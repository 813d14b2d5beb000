#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/arith.h"
#include "kernels/device.h"

// Word number `index` of a control group's file as a number; 0 if it is missing or "max".
static int64_t number_in(const char *root, const char *group, const char *name, int index) {
    char path[2 * PATH_MAX], words[2][32] = {"", ""};
    snprintf(path, sizeof path, "%s%s/%s", root, group, name);
    FILE *file = fopen(path, "r");
    if (!file) return 0;
    const int count = fscanf(file, "%31s %31s", words[0], words[1]);
    fclose(file);
    return index < count ? strtoll(words[index], NULL, 10) : 0;
}

static int64_t quota_of(const char *group, bool version1) {
    const char *root = version1 ? "/sys/fs/cgroup/cpu" : "/sys/fs/cgroup";
    const int64_t time = number_in(root, group, version1 ? "cpu.cfs_quota_us" : "cpu.max", 0);
    const int64_t period = number_in(root, group, version1 ? "cpu.cfs_period_us" : "cpu.max", !version1);
    return time > 0 && period > 0 ? lk_max(1, time / period) : INT_MAX;
}

// Any control group from this process's own up to the root may set a quota.
static int64_t least_quota(char *group, bool version1) {
    int64_t cores = quota_of(group, version1);
    for (char *slash; (slash = strrchr(group, '/'));) {
        *slash = '\0';
        cores = lk_min(cores, quota_of(group, version1));
    }
    return cores;
}

int lk_cpu_cores(void) {
    cpu_set_t allowed;
    int64_t cores = sched_getaffinity(0, sizeof allowed, &allowed) == 0
                        ? CPU_COUNT(&allowed)
                        : lk_max(1, sysconf(_SC_NPROCESSORS_ONLN));
    FILE *groups = fopen("/proc/self/cgroup", "r");
    if (!groups) return (int)cores;
    for (char line[PATH_MAX]; fgets(line, sizeof line, groups);) {  // number:controllers:group
        line[strcspn(line, "\n")] = '\0';
        char *group = strchr(line, '/');
        const bool version1 = strstr(line, ":cpu,") || strstr(line, ":cpu:") || strstr(line, ",cpu:");
        if (group && (version1 || strncmp(line, "0::", 3) == 0))
            cores = lk_min(cores, least_quota(group, version1));
    }
    fclose(groups);
    return (int)cores;
}
