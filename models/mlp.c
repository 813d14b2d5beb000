#include "models/models.h"

lk_tensor *lk_mlp(lk_net *net, lk_tensor *x, lk_recipe *recipe, int64_t classes) {
    double widths[LK_MAX_WIDTHS];
    const int depth = lk_recipe_list(recipe, "hidden", widths, LK_MAX_WIDTHS);
    for (int i = 0; i < depth; i++) {
        lk_scope(net, "hidden.%d", i);
        x = lk_linear(net, x, .name = "", .out = (int64_t)widths[i], .act = LK_RELU);
        lk_scope_end(net);
    }
    return lk_linear(net, x, .name = "fc", .out = classes);
}
