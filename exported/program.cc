#include "baton/exported/program.h"

#include <ATen/ops/stack.h>
#include <c10/core/GradMode.h>

#include <algorithm>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "baton/base/errors.h"
#include "baton/exported/internal/block.h"
#include "baton/exported/internal/kernels.h"
#include "baton/exported/internal/loss_terms.h"
#include "baton/exported/internal/program_impl.h"

namespace baton::exported {
namespace {

using internal::Block;
using internal::Model;
using internal::State;
using serialization::Value;

std::shared_ptr<const Model> MakeRunnable(Model model) {
  internal::UseKernels(model.graph);
  internal::Seal(model.graph);
  return std::make_shared<const Model>(std::move(model));
}

class WholeProgram final : public Module, public Block {
 public:
  explicit WholeProgram(const std::shared_ptr<const Model>& model)
      : Block(model, internal::Cut(*model, /*whole=*/true).segments[0], /*last=*/true) {}

  std::vector<at::Tensor> forward(const Inputs& inputs) override { return RunWhole(inputs); }
};

}  // namespace

absl::StatusOr<Program> Program::Open(const std::filesystem::path& path) {
  ABSL_ASSIGN_OR_RETURN(const auto file, serialization::internal::FileSource(path));
  ABSL_ASSIGN_OR_RETURN(const Model model, internal::ReadModel(file));
  Impl impl = {.file = file->name(), .read = std::make_shared<const Model>(model)};
  ABSL_RETURN_IF_ERROR(
      base::Within(impl.file, base::Catching([&] { impl.runnable = MakeRunnable(model); })));
  return Program(std::make_shared<const Impl>(std::move(impl)));
}

absl::StatusOr<Program> Program::WithLoss(const LossOptions& options) const {
  if (options.target.empty() != (options.kind == LossOptions::Kind::kFirstOutput)) {
    return absl::InvalidArgumentError("a kind of loss and a target go together");
  }
  Impl impl = {.file = impl_->file, .read = impl_->read};
  const absl::Status status = base::Catching([&]() -> absl::Status {
    Model model = *impl.read;
    if (options.kind == LossOptions::Kind::kCrossEntropy) AppendCrossEntropy(model, options.target);
    if (options.kind == LossOptions::Kind::kSquaredError) AppendSquaredError(model, options.target);
    ABSL_ASSIGN_OR_RETURN(internal::WeighedLoss loss, WeighLoss(model));
    if (loss.counter) impl.counter = std::make_shared<const Model>(*std::move(loss.counter));
    impl.exact = loss.exact;
    impl.runnable = MakeRunnable(std::move(model));
    return absl::OkStatus();
  });
  ABSL_RETURN_IF_ERROR(base::Within(impl.file, status));
  return Program(std::make_shared<const Impl>(std::move(impl)));
}

std::vector<std::string> Program::inputs() const {
  std::vector<std::string> names;
  for (const internal::Input& input : impl_->runnable->inputs) {
    if (input.name != internal::kCounts) names.push_back(input.name);
  }
  return names;
}

std::vector<std::string> Program::warnings() const {
  const Model& model = *impl_->read;
  std::vector<std::string> warnings;
  if (model.modes.evaluates && !model.modes.trains) {
    warnings.emplace_back(
        "The program was exported in evaluation mode, so its dropout is off and its running "
        "statistics are frozen. Unless you want that, export model.train().");
  }
  if (!model.modes.always_random.empty()) {
    warnings.push_back(absl::StrCat("Validation is random too, since nothing turns off ",
                                    absl::StrJoin(model.modes.always_random, ", "), "."));
  }
  if (!model.modes.own_backward.empty()) {
    warnings.push_back(absl::StrCat(
        "There seems to be an autograd.Function in ", *model.modes.own_backward.begin(),
        ". An export keeps only its forward, so the gradient is that of the forward's operators."));
  }
  if (std::ranges::any_of(model.state, [](const State& state) {
        return state.tensor.requires_grad() && c10::elementSize(state.tensor.dtype()) < 4;
      })) {
    warnings.emplace_back(
        "Some parameters have 16 bits, which round small updates away. Export model.float(), and "
        "train with --precision=bf16.");
  }
  if (!impl_->exact) {
    warnings.emplace_back(
        "The loss is not made of sums and means with counts that the data alone gives, so it is "
        "computed on each microbatch and averaged. For the whole batch's, make --microbatch the "
        "batch.");
  }
  return warnings;
}

module::Layers Program::layers() const {
  const std::shared_ptr<const Model>& model = impl_->runnable;
  const internal::Cuts cuts = internal::Cut(*model);
  module::Layers layers;
  for (const internal::Segment& segment : cuts.segments) {
    module::LayerOptions options;
    for (const int slot : segment.reads) options.reads.push_back(ValueName(*model, slot));
    for (const int slot : segment.writes) options.writes.push_back(ValueName(*model, slot));
    const auto make = [model, segment, last = &segment == &cuts.segments.back()] {
      const auto block = std::make_shared<Block>(model, segment, last);
      return module::internal::ErasedModule{
          .module = block,
          .forward_reads = [it = block.get()](const auto& reads) { return it->Run(reads); }};
    };
    layers.Add(segment.name, make, std::move(options));
  }
  for (const auto& [first, second] : cuts.ties) layers.Tie(first, second);
  return layers;
}

absl::StatusOr<std::shared_ptr<Module>> Program::MakeModule() const {
  return base::Catching([&]() -> absl::StatusOr<std::shared_ptr<Module>> {
    return std::make_shared<WholeProgram>(impl_->runnable);
  });
}

absl::StatusOr<Inputs> Program::WithCounts(Inputs batch) const {
  if (impl_->counter == nullptr) return batch;
  return base::Catching([&]() -> absl::StatusOr<Inputs> {
    const c10::AutoGradMode no_grad(false);
    const internal::Aliases aliases(impl_->counter->graph);
    Inputs copies;
    for (const internal::Input& input : impl_->counter->inputs) {
      TORCH_CHECK(batch.contains(input.name), "the input '", input.name, "' is missing");
      copies[input.name] = batch[input.name].to(at::kCPU, false, aliases.IsWritten(input.slot));
    }
    std::vector<at::Tensor> counts = WholeProgram(impl_->counter).forward(copies);
    for (at::Tensor& count : counts) count = count.to(at::kDouble).reshape({});
    const int64_t samples = copies.begin()->second.size(0);
    batch[internal::kCounts] = at::stack(counts).div(samples).expand({samples, -1});
    return std::move(batch);
  });
}

Value Program::StateDict(const Value& trained) const {
  Value all = impl_->read->weights;
  for (const State& state : impl_->read->state) {
    const Value* tensor = trained.Find(state.names[0]);
    for (const std::string& name : state.names) {
      if (tensor != nullptr && all.Find(name) != nullptr) all.Set(name, *tensor);
    }
  }
  return all;
}

dist::Loss Loss(const module::Values& outputs) {
  const std::vector<at::Tensor>& out = outputs.positional;
  TORCH_CHECK(out.size() == 2 || out.size() == 4, "exported::Loss needs a program WithLoss");
  dist::Loss loss = {.sum = out[0], .weight_tensor = out[1]};
  if (out.size() == 4) loss.metrics.emplace("accuracy", dist::MetricSum(out[2], out[3]));
  return loss;
}

}  // namespace baton::exported
