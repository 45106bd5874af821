// The model that a run starts from, as its flags name it: found, described and checked.
//
//   ABSL_ASSIGN_OR_RETURN(const Start start, OpenStart(flags, program, /*resuming=*/false));
#ifndef BATON_LM_INTERNAL_START_H_
#define BATON_LM_INTERNAL_START_H_

#include <filesystem>
#include <optional>

#include "absl/status/statusor.h"
#include "baton/lm/internal/trainer_flags.h"
#include "baton/lm/models/adapter.h"
#include "baton/lm/models/model.h"
#include "baton/lm/models/weights.h"
#include "baton/lm/text/tokenizer.h"
#include "baton/lm/trainer.h"

namespace baton::lm::internal {

struct Start {
  std::filesystem::path folder;  // The folder of `--init`, or empty.
  Model model;
  std::optional<Pretrained> pretrained;
  std::optional<Adapter> adapter;
  std::filesystem::path adapter_folder;  // The folder of `--adapter`, or empty.
  std::optional<Tokenizer> tokenizer;    // Token files may come without one.
  // The small files to write into the exported model's folder, other than config.json.
  Files files;
};

// Finds and checks the model, tokenizer and adapter that `flags` name. It needs no ranks, and only
// the first call on a machine downloads. `resuming` says whether `--out` has a checkpoint.
absl::StatusOr<Start> OpenStart(const TrainerFlags& flags, const TrainerProgram& program,
                                bool resuming);

}  // namespace baton::lm::internal

#endif  // BATON_LM_INTERNAL_START_H_
