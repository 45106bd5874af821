// The Llama family: RoPE, grouped-query attention, RMSNorm and a SwiGLU MLP. Mistral and Qwen
// differ from it only in biases, sliding windows, and norms on each head's queries and keys.
// Programs get these families from `BuiltInFamilies`.
//
//   Config config(object);  // The parsed config.json.
//   const Architecture model = internal::LlamaFamily().describe(config);
//   ABSL_RETURN_IF_ERROR(config.status());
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
