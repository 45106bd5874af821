#include "baton/dist/pipeline/internal/envelope.h"

#include <ATen/ExpandUtils.h>
#include <ATen/ops/empty_strided.h>
#include <c10/util/strides.h>

#include <utility>

namespace baton::dist::internal {
namespace {

std::vector<int64_t> DenseStrides(const at::Tensor& tensor) {
  if (tensor.layout() != at::kStrided) {
    return at::IntArrayRef(c10::contiguous_strides(tensor.sizes())).vec();
  }
  return tensor.is_non_overlapping_and_dense()
             ? tensor.strides().vec()
             : at::infer_dense_strides(tensor.sizes(), tensor.strides());
}

Envelope::Item DescribeItem(const at::Tensor& tensor, bool named, const std::string& name) {
  if (!tensor.defined()) return {.named = named, .name = name};
  return {.named = named,
          .name = name,
          .defined = true,
          .requires_grad = tensor.requires_grad(),
          .on_cpu = tensor.is_cpu(),
          .type = tensor.scalar_type(),
          .shape = tensor.sizes().vec(),
          .strides = DenseStrides(tensor)};
}

}  // namespace

at::Tensor Envelope::Item::Allocate(c10::Device device) const {
  return at::empty_strided(shape, strides, at::dtype(type).device(device));
}

Envelope Envelope::Describe(Address address, const module::Values& values) {
  Envelope envelope{.address = address, .items = {}};
  for (const at::Tensor& value : values.positional) {
    envelope.items.push_back(DescribeItem(value, false, ""));
  }
  for (const auto& [name, value] : values.named) {
    envelope.items.push_back(DescribeItem(value, true, name));
  }
  return envelope;
}

std::vector<at::Tensor> Contents(const module::Values& values) {
  std::vector<at::Tensor> tensors = values.positional;
  for (const auto& [name, value] : values.named) tensors.push_back(value);
  return tensors;
}

std::vector<int64_t> Envelope::Encode() const {
  std::vector<int64_t> words = {address.is_gradient, address.stage, address.microbatch,
                                std::ssize(items)};
  for (const Item& item : items) {
    words.insert(words.end(), {item.named, item.defined, item.requires_grad, item.on_cpu,
                               static_cast<int64_t>(item.type), std::ssize(item.name)});
    words.insert(words.end(), item.name.begin(), item.name.end());
    words.push_back(std::ssize(item.shape));
    words.insert(words.end(), item.shape.begin(), item.shape.end());
    words.insert(words.end(), item.strides.begin(), item.strides.end());
  }
  return words;
}

Envelope Envelope::Decode(std::span<const int64_t> words) {
  size_t at = 0;
  const auto next = [&] {
    TORCH_CHECK(at < words.size(), "a message between stages is cut short");
    return words[at++];
  };
  Envelope envelope;
  envelope.address.is_gradient = next() != 0;
  envelope.address.stage = static_cast<int>(next());
  envelope.address.microbatch = static_cast<int>(next());
  for (int64_t items = next(); items > 0; --items) {
    Item& item = envelope.items.emplace_back();
    for (bool* flag : {&item.named, &item.defined, &item.requires_grad, &item.on_cpu}) {
      *flag = next() != 0;
    }
    item.type = static_cast<at::ScalarType>(next());
    for (int64_t length = next(); length > 0; --length) item.name += static_cast<char>(next());
    for (int64_t rank = next(); rank > 0; --rank) item.shape.push_back(next());
    while (item.strides.size() < item.shape.size()) item.strides.push_back(next());
  }
  return envelope;
}

module::Values Envelope::Assemble(std::vector<at::Tensor> tensors) const {
  module::Values values;
  for (size_t i = 0; i < items.size(); ++i) {
    if (items[i].requires_grad) tensors[i] = tensors[i].detach().requires_grad_();
    (items[i].named ? values.named[items[i].name] : values.positional.emplace_back()) =
        std::move(tensors[i]);
  }
  return values;
}

}  // namespace baton::dist::internal
