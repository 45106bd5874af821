// GPT-2: learned positions, LayerNorm, a GELU MLP and a tied head.
#ifndef BATON_LM_MODELS_GPT2_H_
#define BATON_LM_MODELS_GPT2_H_

#include "baton/lm/models/family.h"

namespace baton::lm::internal {

Family Gpt2Family();

}  // namespace baton::lm::internal

#endif  // BATON_LM_MODELS_GPT2_H_
