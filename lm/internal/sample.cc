#include "baton/lm/internal/sample.h"

#include <algorithm>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_join.h"
#include "baton/lm/internal/generation_config.h"
#include "baton/lm/internal/token_generator.h"
#include "baton/lm/text/utf8.h"

namespace baton::lm::internal {
namespace {

std::vector<int32_t> Prompt(const Dataset& data) {
  const Rows& rows = data.validation->size() > 0 ? *data.validation : *data.training;
  const loop::Batch batch = rows.Batches({})(1, 0, 1);
  const int64_t length =
      data.chats ? batch.at("target")[0].ge(0).to(at::kInt).argmax().item<int64_t>() + 1 : 8;
  const at::Tensor ids = batch.at("input")[0].slice(0, 0, length).to(at::kInt);
  return {ids.data_ptr<int32_t>(), ids.data_ptr<int32_t>() + ids.numel()};
}

}  // namespace

absl::StatusOr<std::string> Sample(const Run& run, dist::Pipeline& pipeline, int64_t tokens) {
  const Start& start = run.start;
  GenerateOptions options = {.max_tokens = tokens, .temperature = 0.8, .seed = run.job.job.seed};
  std::vector<int32_t> text = Prompt(run.data);
  if (run.data.chats && start.tokenizer) {
    options.temperature = 0;
    if (const auto end = start.tokenizer->end_of_text()) options.end_tokens = {*end};
    if (const auto end = EndOfTurn(*start.tokenizer)) options.end_tokens.push_back(*end);
  }
  // A new model knows nothing of the tokens that its data lacks.
  const int64_t choices =
      start.pretrained ? start.model.architecture.vocabulary : run.data.largest_token + 1;
  TokenGenerator generator(
      pipeline.stack(), [&](const module::Values& in) { return pipeline.Predict(in); },
      {.context = start.pretrained ? start.model.architecture.positions : run.context,
       .choices = choices,
       .cache = start.model.known_attention});
  ABSL_ASSIGN_OR_RETURN(const std::vector<int32_t> added, generator.Generate(text, options));
  constexpr int64_t kMostShown = 100;
  text.erase(text.begin(), text.end() - std::min(std::ssize(text), kMostShown));
  text.insert(text.end(), added.begin(), added.end());
  return start.tokenizer ? Printable(start.tokenizer->Decode(text)) : absl::StrJoin(text, " ");
}

}  // namespace baton::lm::internal
