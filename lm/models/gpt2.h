// The GPT-2 family: learned position embeddings, LayerNorm, a GELU MLP, and a head that is tied to
// the token embedding. Programs get it from `BuiltInFamilies`.
//
//   const Family gpt2 = internal::Gpt2Family();
//   Config config(object);  // The parsed config.json.
//   const Architecture model = gpt2.describe(config);
//   ABSL_RETURN_IF_ERROR(config.status());
#ifndef BATON_LM_MODELS_GPT2_H_
#define BATON_LM_MODELS_GPT2_H_

#include "baton/lm/models/family.h"

namespace baton::lm::internal {

Family Gpt2Family();

}  // namespace baton::lm::internal

#endif  // BATON_LM_MODELS_GPT2_H_
