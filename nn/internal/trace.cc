#include "baton/nn/internal/trace.h"

#include <ATen/ops/zeros.h>
#include <ATen/record_function.h>

#include <memory>
#include <utility>

namespace baton::nn::internal {
namespace {

thread_local Trace* current = nullptr;

void Mark(const c10::IValue& argument) {
  if (argument.isTensor()) current->MarkUsedElsewhere(argument.toTensor());
  if (!argument.isList()) return;
  for (const c10::IValue& element : argument.toListRef()) Mark(element);
}

std::unique_ptr<at::ObserverContext> ObserveOperator(const at::RecordFunction& call) {
  if (current == nullptr) return nullptr;  // A worker thread inherits the observer.
  for (const c10::IValue& argument : call.inputs()) Mark(argument);
  return nullptr;
}

}  // namespace

Trace::Trace() {
  TORCH_CHECK(current == nullptr, "traces cannot nest");
  observer_ = at::addThreadLocalCallback(at::RecordFunctionCallback(ObserveOperator)
                                             .needsInputs(true)
                                             .scopes({at::RecordScope::FUNCTION}));
  current = this;
}

Trace::~Trace() {
  current = nullptr;
  at::removeCallback(observer_);
}

Trace* Trace::Current() { return current; }

at::Tensor Trace::Record(std::vector<const torch::nn::Module*> modules, const at::Tensor& input,
                         at::IntArrayRef leading, int64_t width) {
  std::vector<int64_t> shape = leading.vec();
  shape.push_back(width);
  at::Tensor output = at::zeros(shape);
  // Filling the output marked it as used, and it may have the address of a tensor that is gone.
  used_elsewhere_.erase(output.unsafeGetTensorImpl());
  readers_[input.unsafeGetTensorImpl()].push_back(calls_.size());
  calls_.push_back({std::move(modules), input, output});
  return output;
}

bool Trace::IsUsedElsewhere(const at::Tensor& tensor) const {
  return used_elsewhere_.contains(tensor.unsafeGetTensorImpl());
}

void Trace::MarkUsedElsewhere(const at::Tensor& tensor) {
  used_elsewhere_.insert(tensor.unsafeGetTensorImpl());
}

const Trace::Call* Trace::OnlyReader(const Call& call) const {
  const auto readers = readers_.find(call.output.unsafeGetTensorImpl());
  if (readers == readers_.end() || readers->second.size() > 1 || IsUsedElsewhere(call.output)) {
    return nullptr;
  }
  return &calls_[readers->second.front()];
}

}  // namespace baton::nn::internal
