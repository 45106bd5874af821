// What every forward pass over a stage does around the layers themselves.
#ifndef BATON_DIST_PIPELINE_INTERNAL_FORWARD_H_
#define BATON_DIST_PIPELINE_INTERNAL_FORWARD_H_

#include <optional>

#include "baton/dist/pipeline/loss.h"
#include "baton/module/values.h"

namespace baton::dist::internal {

// Turns on autocast to `type`, if there is one, for a scope.
class Autocast {
 public:
  Autocast(c10::DeviceType device, std::optional<at::ScalarType> type);
  Autocast(const Autocast&) = delete;
  Autocast& operator=(const Autocast&) = delete;
  ~Autocast();

 private:
  c10::DeviceType device_;
  bool was_enabled_;
  at::ScalarType earlier_type_;
};

// Returns `values` on `device`, detached from any autograd graph.
module::Values AsInputs(module::Values values, c10::Device device);

// Returns the loss of `outputs`, with their auxiliary loss added. Throws if the loss is malformed.
Loss WholeLoss(const LossFunction& loss, const module::Values& outputs);

}  // namespace baton::dist::internal

#endif  // BATON_DIST_PIPELINE_INTERNAL_FORWARD_H_
