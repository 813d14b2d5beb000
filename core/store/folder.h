// A run's folder.
#ifndef LK_CORE_STORE_FOLDER_H
#define LK_CORE_STORE_FOLDER_H

#include "core/recipe/recipe.h"
#include "core/store/files.h"

#define LK_LAST "last.safetensors"
#define LK_BEST "best.safetensors"
#define LK_RECIPE "recipe.ini"
#define LK_METRICS "metrics.jsonl"
#define LK_STARTS "starts.jsonl"

// Gives `recipe` the paths that the folder's recipe.ini names, if it has one.
lk_status lk_folder_recall_paths(const char *folder, lk_recipe *recipe, lk_error *err);

// For a run that was killed before its first save. Its recipe.ini fixes the batch that per-rank-batch gave,
// and stands for the whole recipe if no data is given.
lk_status lk_folder_recall_start(const char *folder, lk_recipe *recipe, lk_error *err);

// Makes the folder if need be and locks it against other runs until *lock is closed. Refuses it if training
// there would replace anything but `resumed`, the last checkpoint as it was read (NULL for a new run).
lk_status lk_folder_claim(const char *folder, const lk_mapping *resumed, bool resume, int *lock,
                          lk_error *err);

lk_status lk_folder_cut_logs(const char *folder, int64_t step, lk_error *err);
lk_status lk_folder_write_recipe(const char *folder, lk_recipe *recipe, lk_error *err);

// Each makes a copy of the last checkpoint, which is that of `step`.
lk_status lk_folder_make_best(const char *folder, lk_error *err);
lk_status lk_folder_repair_best(const char *folder, int64_t step,
                                lk_error *err);  // unless best is that step's
lk_status lk_folder_keep(const char *folder, int64_t step, int64_t keep, lk_error *err);

#endif
