#include "baton/checkpoint/internal/region.h"

#include <c10/core/GradMode.h>
#include <c10/util/StringUtil.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/graph_task.h>
#include <torch/csrc/autograd/variable.h>

#include <exception>
#include <memory>
#include <mutex>
#include <optional>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "baton/base/errors.h"
#include "baton/checkpoint/internal/autocast.h"
#include "baton/checkpoint/internal/generators.h"
#include "baton/checkpoint/internal/interceptor.h"
#include "baton/checkpoint/internal/kept_outputs.h"
#include "baton/checkpoint/internal/outside_tensors.h"
#include "baton/checkpoint/internal/saver.h"
#include "baton/module/context.h"

namespace baton::checkpoint::internal {
namespace {

using ::torch::autograd::Node;
using ::torch::autograd::variable_list;

// Ends a recomputation. It is no std::exception, so that handlers on the way let it pass.
struct Stop {};

// The `grad_fn` of a stand-in for an input that is not a leaf. Ops treat leaves differently.
struct NoHistory : Node {
  variable_list apply(variable_list&& /*gradients*/) override { return {}; }
};

// LibTorch 2.10 holds nodes by shared_ptr, and 2.14 by intrusive_ptr.
template <typename Pointer = decltype(torch::autograd::Edge::function), typename Made = NoHistory>
Pointer MakeNoHistory() {
  if constexpr (std::is_same_v<Pointer, std::shared_ptr<Node>>) {
    return std::make_shared<Made>();
  } else {
    return c10::make_intrusive<Made>();
  }
}

// The shape, type and device of a saved tensor, on which the two passes must agree.
struct Form {
  explicit Form(const at::Tensor& tensor)
      : sizes(tensor.is_nested() ? c10::IntArrayRef() : tensor.sizes()),
        dtype(tensor.scalar_type()),
        device(tensor.device()) {}

  bool operator==(const Form&) const = default;
  std::string ToString() const { return c10::str(dtype, c10::IntArrayRef(sizes), " on ", device); }

  c10::DimVector sizes;
  c10::ScalarType dtype;
  c10::Device device;
};

struct Input {
  // The input's data comes from `saved`, or is `written` if the function writes to it.
  std::unique_ptr<Saved> saved;
  at::Tensor written;
  bool requires_grad;
  bool is_leaf;
};

// What it takes to run the function again.
struct Recipe {
  std::function<void(const std::vector<at::Tensor>&)> function;
  std::vector<Input> inputs;
  AutocastState autocast;
  GeneratorStates generators;
  OutsideTensors outside;
  KeptOutputs kept;
};

// The place of one tensor that the first pass saved. `value` is null until it is recomputed.
struct Slot {
  Form form;
  bool wanted = true;  // Whether the node that saved it can still run.
  std::unique_ptr<Saved> value;
};

// The state of one recomputed call, shared by the nodes of the first pass's graph. After the first
// pass has ended it recomputes once: from then on the recipe is gone, and each tensor lasts as long
// as its node wants it.
struct Region {
  at::Tensor Get(size_t slot);
  void Recompute();
  std::vector<at::Tensor> StandIns();

  template <typename... Parts>
  [[noreturn]] void Fail(const Parts&... parts) const {
    const std::string what = options.name.empty() ? "a function" : "layer '" + options.name + "'";
    throw std::runtime_error(c10::str("recomputing ", what, ": ", parts...));
  }

  RecomputeOptions options;
  // The engine has a thread for each device. The mutex is recursive because freeing a tensor can
  // free a node, whose promises lock it again.
  std::recursive_mutex mutex;
  std::vector<Slot> slots;
  std::unique_ptr<Recipe> recipe = std::make_unique<Recipe>();
  // False while the first pass runs, which may itself ask for gradients.
  bool finished = false;
};

// What a node holds in place of a saved tensor: a claim on one slot.
class Promise : public Saved {
 public:
  Promise(std::shared_ptr<Region> region, size_t slot) : region_(std::move(region)), slot_(slot) {}

  ~Promise() override {
    const std::lock_guard lock(region_->mutex);
    region_->slots[slot_].wanted = false;
    region_->slots[slot_].value.reset();
  }

  at::Tensor Get() override { return region_->Get(slot_); }

 private:
  std::shared_ptr<Region> region_;
  size_t slot_;
};

// Watches the first pass: makes a slot for each saved tensor, and completes the recipe.
class FirstPass : public Saver, public Interceptor {
 public:
  explicit FirstPass(std::shared_ptr<Region> region)
      : Interceptor(/*hides_outer=*/false), region_(std::move(region)), recipe_(*region_->recipe) {}

  std::unique_ptr<Saved> Hold(const at::Tensor& tensor) override {
    const std::lock_guard lock(region_->mutex);
    recipe_.outside.Read(tensor);  // A custom function may have read it through no op.
    recipe_.kept.OnSave(tensor);
    region_->slots.push_back({.form = Form(tensor)});
    return std::make_unique<Promise>(region_, region_->slots.size() - 1);
  }

  void Intercept(const OpCall& call, absl::FunctionRef<void()> run) override {
    recipe_.generators.Add(call);
    recipe_.outside.BeforeOp(call);
    recipe_.kept.Record(call, region_->slots.size(), region_->options, recipe_.generators, run);
    recipe_.outside.AfterOp(call);
  }

 private:
  std::shared_ptr<Region> region_;
  Recipe& recipe_;
};

// Watches the recomputation: fills the slots in order, and replays the kept outputs.
class SecondPass : public Saver, public Interceptor {
 public:
  explicit SecondPass(Region& region)
      : Interceptor(/*hides_outer=*/true),
        region_(region),
        stops_(region.options.stop_early || !region.finished),
        needed_(region.slots.size()) {
    while (stops_ && needed_ > 0 && !region.slots[needed_ - 1].wanted) --needed_;
  }

  std::unique_ptr<Saved> Hold(const at::Tensor& tensor) override {
    // Tensors that the function writes to are restored afterwards, so those are saved as clones.
    const Unobserved unobserved;
    const at::Tensor value = region_.recipe->outside.IsWritten(tensor) ? tensor.clone() : tensor;
    if (!Done()) Fill(value);
    // The engine does not recover from `Stop` in a backward pass that the function itself runs.
    if (Done() && torch::autograd::get_current_graph_task_id() == backward_) throw Stop();
    return HoldIn(nullptr, value);
  }

  void Intercept(const OpCall& call, absl::FunctionRef<void()> run) override {
    if (!region_.finished || !region_.recipe->kept.Replay(call, saved_)) run();
  }

  // Describes how this pass differed from the first, or returns "" if it did not.
  std::string Mismatch() const {
    if (!mismatch_.empty() || saved_ == needed_) return mismatch_;
    return c10::str("it saved ", saved_, " tensors, but the first pass saved ",
                    region_.slots.size());
  }

 private:
  bool Done() const { return !mismatch_.empty() || (stops_ && saved_ == needed_); }

  void Fill(const at::Tensor& value) {
    if (saved_ < needed_) {
      Slot& slot = region_.slots[saved_];
      if (const Form form(value); form != slot.form) {
        mismatch_ = c10::str("saved tensor ", saved_, " is ", form.ToString(),
                             ", but in the first pass it was ", slot.form.ToString());
        return;
      }
      if (slot.wanted) slot.value = HoldIn(nullptr, value);
    }
    ++saved_;
  }

  const int backward_ = torch::autograd::get_current_graph_task_id();
  Region& region_;
  bool stops_;
  size_t needed_;
  size_t saved_ = 0;
  std::string mismatch_;
};

std::vector<at::Tensor> Region::StandIns() {
  std::vector<at::Tensor> tensors;
  for (const Input& input : recipe->inputs) {
    const bool written = input.written.defined() && recipe->outside.IsWritten(input.written);
    const at::Tensor data = written ? input.written : input.saved->Get();
    if (!data.defined()) {
      Fail("an input was changed in place after the forward pass; change a clone of it instead");
    }
    const at::Tensor& tensor = tensors.emplace_back(data.tensor_data());
    if (input.is_leaf) {
      if (input.requires_grad) tensor.set_requires_grad(true);
    } else {
      torch::autograd::create_gradient_edge(tensors.back(), MakeNoHistory());
    }
  }
  return tensors;
}

void Region::Recompute() {
  const std::vector<at::Tensor> inputs = StandIns();
  if (const auto shape = recipe->outside.FindChanged()) {
    Fail("a tensor of shape ", *shape,
         " that it reads was changed in place after the forward pass; ",
         "run backward first, or change a clone");
  }
  if (const auto shape = recipe->outside.FindToggled()) {
    Fail("a tensor of shape ", *shape, " that it uses has begun or ceased to require a gradient; ",
         "pass it as an argument, or freeze and unfreeze it only after backward");
  }
  if (finished) recipe->kept.Fetch();

  const absl::Cleanup restore = [generators = recipe->generators.Now(),
                                 autocast = AutocastState()] {
    generators.Restore();
    autocast.Apply();
  };
  recipe->generators.Restore();
  recipe->autocast.Apply();
  std::string error;
  recipe->outside.AsTheyWere([&] {
    const c10::AutoGradMode with_gradients(true);
    const module::RecomputingScope recomputing;
    SecondPass pass(*this);
    try {
      recipe->function(inputs);
    } catch (const Stop&) {  // NOLINT(bugprone-empty-catch): `Mismatch` tells why.
    } catch (const std::exception& exception) {
      error = base::FromException(exception).message();
    }
    if (error.empty() && !pass.Mismatch().empty()) {
      error = pass.Mismatch() + ". It must do the same both times: look for state or a mode that " +
              "changed in between";
    }
  });
  if (error.empty()) return;
  for (Slot& slot : slots) slot.value.reset();
  recipe->kept = {};
  Fail(error);
}

at::Tensor Region::Get(size_t slot) {
  const std::lock_guard lock(mutex);
  if (slots[slot].value == nullptr) {
    Recompute();
    if (finished) recipe.reset();
  }
  at::Tensor tensor = slots[slot].value->Get();
  if (!tensor.defined()) {
    Fail("it changes a tensor in place, ", slots[slot].form.ToString(),
         ", that backward needs; change a clone of it instead");
  }
  return tensor;
}

// Ends the first pass. `saver` is the one around the region, if any.
void Finish(Region& region, const std::vector<at::Tensor>& inputs, Saver* saver) {
  Recipe& recipe = *region.recipe;
  const std::lock_guard lock(region.mutex);
  for (Slot& slot : region.slots) slot.value.reset();
  for (Input& input : recipe.inputs) {
    if (recipe.outside.IsWritten(input.written)) {
      input.saved.reset();
    } else {
      input.written.reset();
    }
  }
  const std::vector<at::Tensor> copies = recipe.outside.Finish();
  recipe.kept.Finish(region.options.stop_early ? std::optional(region.slots.size()) : std::nullopt,
                     saver);
  region.finished = true;
  if (saver == nullptr) return;
  for (const at::Tensor& input : inputs) saver->Count(input);
  for (const at::Tensor& copy : copies) saver->Count(copy);
}

}  // namespace

void RunRegion(const RecomputeOptions& options, const std::vector<at::Tensor>& inputs,
               absl::FunctionRef<void()> first,
               std::function<void(const std::vector<at::Tensor>&)> again) {
  if (!c10::GradMode::is_enabled()) {
    const AutocastState autocast;
    const absl::Cleanup restore = [&autocast] { autocast.Apply(); };
    autocast.WithoutCache().Apply();
    return first();
  }
  if (options.mode == Mode::kNone) return first();

  const auto region = std::make_shared<Region>();
  region->options = options;
  Recipe& recipe = *region->recipe;
  recipe.function = std::move(again);
  recipe.autocast.Apply();
  recipe.generators.Add(c10::Device(c10::kCPU));
  // A region around this one drops these inputs, and recomputes them like any saved tensor.
  Saver* const saver = Saver::Innermost();
  for (const at::Tensor& input : inputs) {
    recipe.inputs.push_back(
        {HoldIn(saver, input), input.tensor_data(), input.requires_grad(), input.is_leaf()});
    recipe.outside.ReadInput(input);
    recipe.generators.Add(input.device());
  }
  {
    FirstPass pass(region);
    first();
  }
  if (!region->slots.empty()) Finish(*region, inputs, saver);
}

}  // namespace baton::checkpoint::internal
