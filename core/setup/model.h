// From a builder and the recipe to a net that is ready to run.
#ifndef LK_CORE_SETUP_MODEL_H
#define LK_CORE_SETUP_MODEL_H

#include "core/setup/dataset.h"

// `model` is the builder with its `user`. The net is for the caller to free, whether or not this succeeds.
lk_status lk_model_build(lk_net **net, const lk_run_opts *model, lk_recipe *recipe,
                         const lk_data_shape *shape, bool trainable, lk_error *err);

#endif
