#include "baton/lm/language_model.h"

#include <c10/core/GradMode.h>

#include <algorithm>
#include <cmath>
#include <optional>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "baton/base/errors.h"
#include "baton/dist/pipeline/internal/forward.h"
#include "baton/lm/hub/hub.h"
#include "baton/lm/internal/fit.h"
#include "baton/lm/internal/generation_config.h"
#include "baton/lm/internal/token_generator.h"
#include "baton/lm/models/adapter.h"
#include "baton/lm/models/model.h"
#include "baton/lm/models/weights.h"
#include "baton/module/stack.h"
#include "baton/nn/internal/initialization.h"
#include "baton/serialization/load.h"
#include "baton/serialization/open.h"

namespace baton::lm {
namespace {

using internal::Model;

// Returns the type of the products under autocast, where the matrices are held in bf16. Without
// autocast, everything is in fp32.
std::optional<at::ScalarType> AutocastFor(const Model& model, const internal::Pretrained& weights,
                                          const LanguageModelOptions& options) {
  if (options.precision == "bf16") return at::kBFloat16;
  // A CPU's products widen bf16 as they read it, which is exact. That halves the bytes that each
  // new token has to read.
  if (options.device.is_cpu() && model.known_matrices && weights.bf16_matrices) return at::kFloat;
  return std::nullopt;
}

absl::StatusOr<module::Stack> Build(const internal::Pretrained& weights, const Model& model,
                                    const LanguageModelOptions& options, at::ScalarType dtype) {
  module::Layers layers = internal::Frozen(model.architecture.layers, dtype);
  internal::Adapter adapter;
  if (!options.adapter.empty()) {
    ABSL_ASSIGN_OR_RETURN(const auto found,
                          internal::FindModel(options.adapter, internal::Wanted::kAdapter));
    ABSL_ASSIGN_OR_RETURN(adapter, internal::ReadAdapter(found, model));
    adapter.AddTo(layers);
  }
  using nn::internal::Initialization;
  const nn::internal::InitializationScope scope(dtype == at::kBFloat16 ? Initialization::kBf16Zeros
                                                                       : Initialization::kZeros);
  ABSL_ASSIGN_OR_RETURN(auto stack, module::Stack::Create(layers, {.device = options.device}));
  ABSL_ASSIGN_OR_RETURN(const auto file, serialization::Open(weights.folder));
  ABSL_RETURN_IF_ERROR(serialization::Load(file, stack, {.keys = weights.keys}).status());
  ABSL_RETURN_IF_ERROR(adapter.Load(stack.parameters()));
  stack.Train(false);
  return stack;
}

}  // namespace

struct LanguageModel::Impl {
  module::Values Forward(module::Values inputs) const {
    const c10::NoGradGuard no_grad;
    const dist::internal::Autocast scope(stack.device().type(), autocast);
    return stack.Forward(dist::internal::AsInputs(std::move(inputs), stack.device()));
  }

  Model model;
  absl::StatusOr<Tokenizer> tokenizer;
  GenerateOptions generate_options;
  std::optional<at::ScalarType> autocast;
  module::Stack stack;
  std::unique_ptr<internal::TokenGenerator> generator = nullptr;
};

absl::StatusOr<LanguageModel> LanguageModel::Open(const std::string& name,
                                                  const LanguageModelOptions& options) {
  if (options.precision != "fp32" && options.precision != "bf16") {
    return absl::InvalidArgumentError("the precision must be fp32 or bf16");
  }
  return base::Catching([&]() -> absl::StatusOr<LanguageModel> {
    ABSL_ASSIGN_OR_RETURN(const auto folder, internal::FindModel(name));
    ABSL_ASSIGN_OR_RETURN(Model model, internal::ReadModel(folder, options.families));
    ABSL_ASSIGN_OR_RETURN(auto generation, internal::ReadGenerationConfig(folder, model.config));
    absl::StatusOr<Tokenizer> tokenizer = Tokenizer::Open(folder);
    if (tokenizer.ok()) {
      const absl::Status fits = internal::CheckTokenizerFits(*tokenizer, model, folder);
      if (!fits.ok()) tokenizer = fits;
    }
    ABSL_ASSIGN_OR_RETURN(const auto weights, internal::InspectWeights(folder, model));
    const std::optional<at::ScalarType> autocast = AutocastFor(model, weights, options);
    ABSL_ASSIGN_OR_RETURN(auto stack,
                          Build(weights, model, options, autocast ? at::kBFloat16 : at::kFloat));
    return LanguageModel(
        std::make_unique<Impl>(Impl{std::move(model), std::move(tokenizer), std::move(generation),
                                    autocast, std::move(stack)}));
  });
}

LanguageModel::LanguageModel(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}
LanguageModel::LanguageModel(LanguageModel&&) noexcept = default;
LanguageModel& LanguageModel::operator=(LanguageModel&&) noexcept = default;
LanguageModel::~LanguageModel() = default;

const absl::StatusOr<Tokenizer>& LanguageModel::tokenizer() const { return impl_->tokenizer; }
const GenerateOptions& LanguageModel::generate_options() const { return impl_->generate_options; }
int64_t LanguageModel::vocabulary() const { return impl_->model.architecture.vocabulary; }
int64_t LanguageModel::positions() const { return impl_->model.architecture.positions; }

absl::StatusOr<std::vector<int32_t>> LanguageModel::Generate(const std::vector<int32_t>& prompt,
                                                             const GenerateOptions& options) {
  if (prompt.empty()) return absl::InvalidArgumentError("the prompt has no tokens");
  if (std::ssize(prompt) >= positions()) {
    return absl::InvalidArgumentError(absl::StrCat("the prompt has ", prompt.size(),
                                                   " tokens, but the model has only ", positions(),
                                                   " positions, and needs some for its answer"));
  }
  if (std::ranges::min(prompt) < 0 || std::ranges::max(prompt) >= vocabulary()) {
    return absl::InvalidArgumentError("the prompt has an id that is not in the vocabulary");
  }
  if (!(options.temperature >= 0 && options.top_p >= 0 && options.top_p <= 1) ||
      options.top_k < 0) {
    return absl::InvalidArgumentError(
        "the temperature and top_k must not be negative, and top_p must be from 0 to 1");
  }
  GenerateOptions bounded = options;
  bounded.max_tokens = std::min(options.max_tokens, positions() - std::ssize(prompt));
  return base::Catching([&] {
    if (impl_->generator == nullptr) {
      impl_->generator = std::make_unique<internal::TokenGenerator>(
          impl_->stack,
          [impl = impl_.get()](module::Values in) { return impl->Forward(std::move(in)); },
          internal::TokenGeneratorOptions{.cache = impl_->model.known_attention});
    }
    return impl_->generator->Generate(prompt, bounded);
  });
}

absl::StatusOr<Evaluation> LanguageModel::Evaluate(const Rows& rows,
                                                   const std::function<void(int64_t)>& progress) {
  impl_->generator.reset();
  return base::Catching([&]() -> absl::StatusOr<Evaluation> {
    const loop::Batches batches = rows.Batches({});
    double sum = 0;
    double weight = 0;
    for (int64_t begin = 0, end = 0; begin < rows.size(); begin = end) {
      // Short rows go together, so that the matrix products are large enough to be efficient.
      const int64_t tokens = impl_->stack.device().is_cpu() ? 512 : 4096;
      int64_t longest = rows.CountInputTokens({}, begin, begin + 1);
      for (end = begin + 1; end < rows.size(); ++end) {
        longest = std::max({longest, rows.CountInputTokens({}, end, end + 1), int64_t{1}});
        if (longest * (end + 1 - begin) > tokens) break;
      }
      module::Values inputs = {.positional = {}, .named = batches(1, begin, end)};
      const bool packed =
          inputs.named.contains("positions") && inputs.named.at("positions").numel() > 0;
      if (packed && !impl_->model.known_attention) {
        return absl::InvalidArgumentError(
            "the rows are packed, and the model has no nn::Attention to keep their records apart");
      }
      inputs.positional = {inputs.named.at("input")};
      const dist::Loss loss = internal::TokenLoss(impl_->Forward(std::move(inputs)));
      sum += loss.sum.item<double>();
      weight += loss.weight;
      if (progress) progress(end);
    }
    if (weight == 0)
      return absl::InvalidArgumentError("the data has no token to compute a loss on");
    if (!std::isfinite(sum)) return absl::InternalError("the model's loss is not finite");
    return Evaluation{sum / weight, std::llround(weight)};
  });
}

}  // namespace baton::lm
