// The description that goes ahead of a message's tensors, so that shapes may change at any time.
#ifndef BATON_DIST_PIPELINE_INTERNAL_ENVELOPE_H_
#define BATON_DIST_PIPELINE_INTERNAL_ENVELOPE_H_

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "baton/dist/pipeline/internal/address.h"
#include "baton/module/values.h"

namespace baton::dist::internal {

struct Envelope {
  struct Item {
    at::Tensor Allocate(c10::Device device) const;

    bool named = false;
    std::string name;
    bool defined = false;
    bool requires_grad = false;
    bool on_cpu = true;
    at::ScalarType type = at::kFloat;
    std::vector<int64_t> shape;
    // The sender's strides, with any gaps closed. Random draws and `view` depend on the order in
    // memory.
    std::vector<int64_t> strides;
  };

  static Envelope Describe(Address address, const module::Values& values);
  std::vector<int64_t> Encode() const;
  // Throws if `words` are not what `Encode` made.
  static Envelope Decode(std::span<const int64_t> words);

  // Rebuilds the described values from `tensors`, which has a tensor for each item.
  module::Values Assemble(std::vector<at::Tensor> tensors) const;

  Address address;
  std::vector<Item> items;
};

// Returns the tensors of `values` in the order of their envelope's items: positional, then named.
std::vector<at::Tensor> Contents(const module::Values& values);

}  // namespace baton::dist::internal

#endif  // BATON_DIST_PIPELINE_INTERNAL_ENVELOPE_H_
