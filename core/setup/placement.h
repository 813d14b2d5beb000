// Where and how a run happens. None of this reaches a checkpoint.
#ifndef LK_CORE_SETUP_PLACEMENT_H
#define LK_CORE_SETUP_PLACEMENT_H

#include "core/recipe/recipe.h"
#include "core/store/files.h"
#include "kernels/device.h"

typedef struct lk_placement {
    lk_device device;
    int ranks, threads;
    double timeout;
} lk_placement;

lk_status lk_placement_read(lk_placement *p, lk_recipe *recipe, lk_error *err);

typedef struct lk_saving {
    int64_t stop_at, every_steps;  // LK_MAX_STEPS + 1 means never
    double every_seconds;          // INFINITY means never
    int64_t keep, log_every;
    bool trace_samples;
} lk_saving;

lk_status lk_saving_read(lk_saving *s, lk_recipe *recipe, const lk_time_scale *scale, lk_error *err);

// The run's folder. `model` names it if nothing else does.
lk_path lk_out_folder(lk_recipe *recipe, const char *model);

#endif
