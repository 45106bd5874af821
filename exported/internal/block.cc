#include "baton/exported/internal/block.h"

#include <ATen/ScalarOps.h>
#include <ATen/ops/empty.h>

#include <algorithm>
#include <stdexcept>

#include "absl/strings/str_split.h"
#include "baton/exported/internal/interpreter.h"

namespace baton::exported::internal {
namespace {

at::Tensor Read(const serialization::LazyTensor& lazy) {
  absl::StatusOr<at::Tensor> tensor = lazy.Materialize();
  if (!tensor.ok()) throw std::runtime_error(std::string(tensor.status().message()));
  return tensor->detach();
}

at::Tensor Box(const c10::IValue& value) {
  if (value.isTensor()) return value.toTensor();
  return value.isScalar() ? c10::scalar_to_tensor(value.toScalar()) : at::Tensor();
}

}  // namespace

std::string ValueName(const Model& model, int slot) {
  const auto input = std::ranges::find(model.inputs, slot, &Input::slot);
  // The "%" keeps the graph's names apart from those of a batch.
  return input != model.inputs.end() ? input->name : "%" + model.graph.slots[slot].name;
}

Block::Block(std::shared_ptr<const Model> model, Segment segment, bool last)
    : model_(std::move(model)), segment_(std::move(segment)), last_(last) {
  for (const Segment::Held& held : segment_.held) {
    const State& state = model_->state[held.state];
    const at::Tensor tensor =
        held.tied ? at::empty(state.tensor.shape(), state.tensor.dtype()) : Read(state.tensor);
    if (!held.name.empty()) Register(held.name, state, tensor);
    if (state.written) statistics_.push_back(tensor);
    held_.push_back(tensor);
  }
}

// A registered name has no dots, so each part of the path becomes a submodule.
void Block::Register(const std::string& name, const State& state, const at::Tensor& tensor) {
  const std::vector<std::string> parts = absl::StrSplit(name, '.');
  torch::nn::Module* owner = this;
  for (size_t i = 0; i + 1 < parts.size(); ++i) {
    const auto children = owner->named_children();
    const auto* child = children.find(parts[i]);
    owner = child != nullptr
                ? child->get()
                : owner->register_module(parts[i], std::make_shared<torch::nn::Module>()).get();
  }
  if (state.kind == State::Kind::kParameter) {
    owner->register_parameter(parts.back(), tensor, state.tensor.requires_grad());
  } else {
    owner->register_buffer(parts.back(), tensor);
  }
}

std::vector<at::Tensor> Block::Run(const std::vector<at::Tensor>& reads) {
  const Graph& graph = model_->graph;
  Stack slots(graph.slots.size());
  for (size_t i = 0; i < held_.size(); ++i)
    slots[model_->state[segment_.held[i].state].slot] = held_[i];
  for (size_t i = 0; i < reads.size(); ++i) {
    const int slot = segment_.reads[i];
    slots[slot] =
        graph.slots[slot].is_tensor ? c10::IValue(reads[i]) : c10::IValue(reads[i].item());
  }
  const Pass pass = {device_, is_training(), c10::GradMode::is_enabled(), statistics_};
  RunNodes(std::span(graph.nodes).subspan(segment_.begin, segment_.end - segment_.begin), slots,
           pass);
  std::vector<at::Tensor> results;
  results.reserve(last_ ? graph.outputs.size() : segment_.writes.size());
  for (const int slot : segment_.writes) results.push_back(Box(slots[slot]));
  if (last_) {
    for (const Argument& output : graph.outputs)
      results.push_back(Box(Evaluate(output, slots, pass)));
  }
  return results;
}

std::vector<at::Tensor> Block::RunWhole(const std::map<std::string, at::Tensor>& inputs) {
  std::vector<at::Tensor> reads;
  for (const int slot : segment_.reads) {
    const auto found = inputs.find(ValueName(*model_, slot));
    TORCH_CHECK(found != inputs.end(), "the input '", ValueName(*model_, slot), "' is missing");
    reads.push_back(found->second);
  }
  return Run(reads);
}

void Block::MoveCopies(torch::Device device) {
  device_ = device;
  for (size_t i = 0; i < held_.size(); ++i) {
    if (segment_.held[i].name.empty()) held_[i] = held_[i].to(device);
  }
}

void Block::to(torch::Device device, torch::Dtype dtype, bool non_blocking) {
  torch::nn::Module::to(device, dtype, non_blocking);
  MoveCopies(device);
}

void Block::to(torch::Device device, bool non_blocking) {
  torch::nn::Module::to(device, non_blocking);
  MoveCopies(device);
}

// The profiler takes layers that print alike, with the same shapes, to cost the same.
void Block::pretty_print(std::ostream& out) const {
  out << "exported(nodes " << segment_.begin << " to " << segment_.end << ")";
}

}  // namespace baton::exported::internal
