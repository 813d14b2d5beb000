// The built-in models. Each reads its own keys and uses the public header alone.
// Their weights have the names and the first values that PyTorch's versions have.
#ifndef LK_MODELS_MODELS_H
#define LK_MODELS_MODELS_H

#include "lockstep.h"

enum { LK_MAX_WIDTHS = 64 };  // in `hidden` and `channels`

// These map (H,W,C) images to logits.
lk_tensor *lk_mlp(lk_net *net, lk_tensor *x, lk_recipe *recipe, int64_t classes);
lk_tensor *lk_cnn(lk_net *net, lk_tensor *x, lk_recipe *recipe, int64_t classes);
lk_tensor *lk_resnet9(lk_net *net, lk_tensor *x, int64_t classes);
lk_tensor *lk_resnet(lk_net *net, lk_tensor *x, int depth, int64_t classes);  // 18, 34 or 50

typedef struct lk_gpt_config {
    int64_t vocab, positions, layers, heads, width;
    bool bias;
    double dropout;
} lk_gpt_config;

lk_tensor *lk_gpt(lk_net *net, lk_tensor *tokens, const lk_gpt_config *config);  // (T) -> (T,vocab)

#endif
