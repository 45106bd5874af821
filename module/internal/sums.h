// Running sums of numbers and tensors, for losses and metrics. Adding never waits for a device.
//
//   WeightedSum loss;
//   loss.Add(batch_mean, /*weight=*/samples);
//   Sum::Fetch({&loss.total, &loss.weight, &hits});  // One transfer for all three.
//   const std::optional<double> mean = loss.Mean();
#ifndef BATON_MODULE_INTERNAL_SUMS_H_
#define BATON_MODULE_INTERNAL_SUMS_H_

#include <ATen/core/Tensor.h>

#include <optional>
#include <type_traits>
#include <vector>

namespace baton::module::internal {

// A running sum in double precision. Terms that are on a device are summed there.
class Sum {
 public:
  // Moves what is on devices to the host, with one read of each device.
  static void Fetch(const std::vector<Sum*>& sums);

  void Add(double value) { on_host_ += value; }
  // Adds `factor * value`, or nothing if `factor` is 0. Throws unless `value` has one element.
  void Add(const at::Tensor& value, double factor = 1);

  // Returns the sum. This waits for the devices, unless nothing was added there since `Fetch`.
  double Read();

 private:
  double on_host_ = 0;
  std::vector<at::Tensor> on_devices_;
};

struct WeightedSum {
  // Adds a mean over `count` items. A mean over no items is left out, even if it is NaN.
  template <typename Number>
  void Add(const Number& mean, double count) {
    if constexpr (std::is_arithmetic_v<Number>) {
      if (count != 0) total.Add(mean * count);
    } else {
      total.Add(mean, count);
    }
    weight.Add(count);
  }

  // Returns the weighted mean, or nullopt if the total weight is 0.
  std::optional<double> Mean();

  Sum total;
  Sum weight;
};

}  // namespace baton::module::internal

#endif  // BATON_MODULE_INTERNAL_SUMS_H_
