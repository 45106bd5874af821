// The flags with which `evaluate` and `generate` choose a model and how it computes.
//
//   ABSL_ASSIGN_OR_RETURN(LanguageModel model, OpenModelFromFlags());
#ifndef BATON_LM_INTERNAL_MODEL_FLAGS_H_
#define BATON_LM_INTERNAL_MODEL_FLAGS_H_

#include "absl/status/statusor.h"
#include "baton/lm/language_model.h"

namespace baton::lm::internal {

// Opens the model that the flags name. Also sets the process's thread count and allocator.
absl::StatusOr<LanguageModel> OpenModelFromFlags();

}  // namespace baton::lm::internal

#endif  // BATON_LM_INTERNAL_MODEL_FLAGS_H_
