#include <inttypes.h>

#include "base/error.h"
#include "cli/cli.h"
#include "core/trained.h"

static lk_status evaluate(lk_trained *model, const command *c, lk_error *err) {
    lk_score score;
    const lk_part_of_data *part;
    LK_TRY(lk_trained_score(model, &score, &part, c->words[0], c->recipe, lk_builtin_model, err));
    if (c->json)
        return lk_json_line(stdout,
                            json_pack("{sf sf sI ss*}", "loss", score.loss, "accuracy", score.accuracy,
                                      "count", (json_int_t)score.count, "part", part->origin.text),
                            err);
    printf("loss %.4f  accuracy %.2f%%  count %" PRId64 "  (%s on %s)\n", score.loss, 100 * score.accuracy,
           score.count, model->checkpoint.file.path.text, part->origin.text);
    return LK_OK;
}

lk_status eval_verb(command *c, lk_error *err) {
    lk_trained model = {0};
    const lk_status status = evaluate(&model, c, err);
    lk_trained_close(&model);
    return status;
}
