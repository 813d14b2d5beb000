#include "models/models.h"

lk_tensor *lk_cnn(lk_net *net, lk_tensor *x, lk_recipe *recipe, int64_t classes) {
    double widths[LK_MAX_WIDTHS];
    const int depth = lk_recipe_list(recipe, "channels", widths, LK_MAX_WIDTHS);
    for (int i = 0; i < depth; i++) {
        lk_scope(net, "blocks.%d", i);
        x = lk_conv(net, x, .name = "conv", .out = (int64_t)widths[i], .kernel = 3, .padding = 1,
                    .no_bias = true);
        x = lk_batchnorm(net, x, .name = "bn", .relu = true);
        x = lk_maxpool(net, x, .name = "pool", .kernel = 2);  // (H/2,W/2,widths[i])
        lk_scope_end(net);
    }
    return lk_linear(net, x, .name = "fc", .out = classes);
}
