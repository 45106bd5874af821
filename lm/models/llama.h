// Llama, and the families that differ from it only in biases, windows and norms of the heads: RoPE,
// grouped-query attention, RMSNorm and a SwiGLU MLP.
#ifndef BATON_LM_MODELS_LLAMA_H_
#define BATON_LM_MODELS_LLAMA_H_

#include "baton/lm/models/family.h"

namespace baton::lm::internal {

Family LlamaFamily();
Family MistralFamily();
Family Qwen2Family();
Family Qwen3Family();

}  // namespace baton::lm::internal

#endif  // BATON_LM_MODELS_LLAMA_H_
