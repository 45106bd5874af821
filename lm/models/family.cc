#include "baton/lm/models/family.h"

#include "baton/lm/models/gpt2.h"
#include "baton/lm/models/llama.h"

namespace baton::lm {

std::vector<Family> BuiltInFamilies() {
  return {internal::Gpt2Family(), internal::LlamaFamily(), internal::MistralFamily(),
          internal::Qwen2Family(), internal::Qwen3Family()};
}

}  // namespace baton::lm
