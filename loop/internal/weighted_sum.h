// A weighted sum of numbers and tensors that waits for no device until it is read.
#ifndef BATON_LOOP_INTERNAL_WEIGHTED_SUM_H_
#define BATON_LOOP_INTERNAL_WEIGHTED_SUM_H_

#include <ATen/core/Tensor.h>

#include <vector>

namespace baton::loop::internal {

class WeightedSum {
 public:
  // A value without weight is left out, even NaN: the mean of an empty batch, say.
  void Add(double value, double weight) {
    if (weight == 0) return;
    on_host_ += value * weight;
    weight_ += weight;
  }
  // Throws unless `value` has one element.
  void Add(const at::Tensor& value, double weight);

  double Read() const;
  double weight() const { return weight_; }

 private:
  double on_host_ = 0;
  double weight_ = 0;
  std::vector<at::Tensor> on_devices_;
};

}  // namespace baton::loop::internal

#endif  // BATON_LOOP_INTERNAL_WEIGHTED_SUM_H_
