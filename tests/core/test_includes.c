// Which folder may include which.
#include <ftw.h>
#include <stdio.h>
#include <string.h>

#include "base/arith.h"
#include "tests/support.h"

static const struct {
    const char *folder, *may_include;  // besides the public headers
} rules[] = {
    {"include", ""},
    {"base", " base "},
    {"sched", " sched base "},
    {"data", " data base "},
    {"kernels", " kernels base "},
    {"core", " core kernels data sched base "},
    {"models", " models "},
    {"cli", " cli models core kernels data sched base "},
    {"examples", ""},
};

static int rule, includes_seen;

static bool is_ours(const char *folder) {
    for (int i = 0; i < LK_COUNT(rules); i++)
        if (strcmp(rules[i].folder, folder) == 0) return true;
    return strcmp(folder, "tests") == 0 || strcmp(folder, "..") == 0;
}

static int check_file(const char *path, const struct stat *info, int type, struct FTW *place) {
    (void)info, (void)place;
    for (const char *at = type == FTW_F ? read_file(path, NULL) : ""; (at = strstr(at, "\n#include "));
         at++) {
        char folder[64], slash = 0;
        includes_seen++;
        if (sscanf(at, "\n#include %*[\"<]%63[^/\">]%c", folder, &slash) != 2 || slash != '/' ||
            !is_ours(folder))
            continue;
        if (!strstr(rules[rule].may_include, text_of(" %s ", folder)))
            fail_msg("%s includes from %s/", path, folder);
    }
    return 0;
}

static void each_folder_includes_only_those_below_it(void **state) {
    (void)state;
    for (rule = 0; rule < LK_COUNT(rules); rule++)
        assert_int_equal(nftw(text_of("%s/%s", SOURCE_DIR, rules[rule].folder), check_file, 16, 0), 0);
    assert_true(includes_seen > 100);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(each_folder_includes_only_those_below_it)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
