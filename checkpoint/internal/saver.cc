#include "baton/checkpoint/internal/saver.h"

#include <torch/csrc/autograd/engine.h>
#include <torch/csrc/autograd/saved_variable_hooks.h>

namespace baton::checkpoint::internal {
namespace {

using ::torch::autograd::edge_list;
using ::torch::autograd::Engine;
using ::torch::autograd::variable_list;

thread_local Saver* innermost = nullptr;

// Holds the tensor itself. Autograd checks no version once there are hooks, so this class does.
class Plain : public Saved {
 public:
  explicit Plain(const at::Tensor& tensor) : data_(tensor.tensor_data()), version_(tensor) {}

  at::Tensor Get() override { return version_.changed() ? at::Tensor() : data_; }

 private:
  at::Tensor data_;
  VersionWatch version_;
};

class Hooks : public torch::autograd::SavedVariableHooks {
 public:
  void call_pack_hook(const at::Tensor& tensor) override {
    innermost->Count(tensor);
    saved_ = innermost->Hold(tensor);
  }

  at::Tensor call_unpack_hook() override {
    at::Tensor tensor = saved_->Get();
    TORCH_CHECK(tensor.defined(),
                "a tensor that backward needs was changed in place after it was "
                "saved; change a clone of it instead");
    return tensor;
  }

 private:
  std::unique_ptr<Saved> saved_;
};

// An engine that only supplies the hooks. LibTorch starts the devices' threads once in a process,
// for whichever engine runs first, so all backward passes are left to its own engine.
struct HookedEngine : Engine {
  static Engine& Get() {
    static auto* engine = new HookedEngine;  // A device's thread may outlive static objects.
    return *engine;
  }

  variable_list execute(const edge_list& roots, const variable_list& inputs, bool keep_graph,
                        bool create_graph, bool accumulate_grad,
                        const edge_list& outputs) override {
    return get_base_engine().execute(roots, inputs, keep_graph, create_graph, accumulate_grad,
                                     outputs);
  }

  std::unique_ptr<torch::autograd::SavedVariableHooks> get_default_saved_variable_hooks() override {
    return innermost == nullptr ? nullptr : std::make_unique<Hooks>();
  }
};

void InstallEngine() {
  const Engine* current = &Engine::get_default_engine();
  if (current == &HookedEngine::Get()) return;
  TORCH_CHECK(current == &Engine::get_base_engine(),
              "recomputation needs its own autograd engine, but this process already has another, "
              "such as Python's; there, use torch.utils.checkpoint");
  torch::autograd::set_default_engine_stub(&HookedEngine::Get);
}

}  // namespace

VersionWatch::VersionWatch(const at::Tensor& tensor)
    : counter_(tensor.unsafeGetTensorImpl()->version_counter()) {
  Accept();
}

void VersionWatch::Accept() {
  if (counter_.enabled()) version_ = counter_.current_version();
}

void VersionWatch::Rewind() {
  if (counter_.enabled()) counter_.set_version(version_);
}

Saver::Saver() : outer_(innermost) {
  InstallEngine();
  innermost = this;
}

Saver::~Saver() { innermost = outer_; }

Saver* Saver::Innermost() { return innermost; }

std::unique_ptr<Saved> HoldIn(Saver* saver, const at::Tensor& tensor) {
  return saver != nullptr ? saver->Hold(tensor) : std::make_unique<Plain>(tensor);
}

}  // namespace baton::checkpoint::internal
