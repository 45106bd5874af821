// Gradient buckets: a few flat buffers that hold the gradients, and are summed over a group while
// backward goes on.
//
// One all-reduce for each parameter would be slow, and one for the whole model could not start
// until backward had ended. So parameters are packed into buckets of about `bucket_bytes`, last
// parameter first, which is the order in which backward tends to reach them. Each has a slot, whose
// gradient sink accumulates directly into the bucket. Before the step's last backward pass the
// caller arms the slots, and an armed slot closes when its gradient is ready. A bucket's all-reduce
// starts once all its slots are closed and every earlier bucket has started, so all members start
// them in the same order.
//
// A member that did not use a parameter contributes zeros. Each bucket ends with a count of users
// for each parameter, summed by the same all-reduce, which tells an unused parameter from one whose
// gradient is zero.
//
//   buckets.Begin();
//   for (int i = 0; i < buckets.size(); ++i) buckets.Arm(i);
//   loss.backward();
//   ABSL_RETURN_IF_ERROR(buckets.Finish());
#ifndef BATON_DIST_DATA_PARALLEL_INTERNAL_BUCKETS_H_
#define BATON_DIST_DATA_PARALLEL_INTERNAL_BUCKETS_H_

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "baton/dist/group.h"
#include "baton/module/gradient_sink.h"
#include "baton/module/values.h"

namespace baton::dist::internal {

inline constexpr int64_t kDefaultBucketBytes = 8 << 20;

// Every member of the group holds the same parameters, and calls `Finish` once a step.
class Buckets {
 public:
  // Frozen parameters are left out until they are unfrozen. Throws if a parameter already has a
  // gradient sink. With `tied`, the members hold different uses of the parameters, and so must also
  // agree on freezing them.
  Buckets(Group group, const module::NamedTensors& parameters, int64_t bucket_bytes,
          bool tied = false);

  // Begins a step, unless one has begun. If a parameter has been unfrozen, this rebuilds the
  // buckets and returns true, and earlier indices and sinks are then invalid. Unless all members
  // have unfrozen the same parameters, `Finish` fails in this step and every later one.
  bool Begin();

  // The number of slots. Slots are indexed in the order in which backward should reach them.
  int size() const { return static_cast<int>(slots_.size()); }
  const std::string& name(int index) const { return slots_[index].name; }
  module::GradientSink& sink(int index) const { return *slots_[index].sink; }

  // Declares that the next backward pass to reach the parameter is the step's last, so that the
  // slot closes by itself then.
  void Arm(int index) { slots_[index].armed = true; }
  // Declares that nothing more will be added to the gradient, and starts any sums that are ready.
  void Close(int index);

  // Closes the remaining slots, and starts every sum that has not started.
  void CloseAll();
  // Calls `CloseAll`, waits for the sums, and ends the step. A parameter that no member used is
  // left without a gradient. Returns FailedPrecondition if the members disagree on which parameters
  // are frozen, or if a gradient arrived after its slot had closed.
  absl::Status Finish();

  // Returns this member's share of the sum of squares of the `counted` gradients, as a double on
  // their device.
  at::Tensor SquaresShare(absl::FunctionRef<bool(const std::string& name)> counted) const;
  void Scale(double factor) const;

 private:
  struct Slot {
    std::string name;
    std::unique_ptr<module::GradientSink> sink;
    at::Tensor flat;  // The sink's buffer, in one dimension.
    int bucket = 0;
    bool armed = false;
    bool closed = false;
  };

  struct Bucket {
    int begin = 0;
    int end = 0;
    at::Tensor flat;
    at::Tensor users;  // The tail of `flat`: for each parameter, how many members used it.
    int open = 0;
    Work sum;
  };

  void Build();
  bool Trains(size_t parameter) const;
  bool MembersAgree();
  void AddBucket(const std::vector<const module::NamedTensors::Item*>& parameters);
  void Launch(Bucket& bucket);

  Group group_;
  module::NamedTensors parameters_;
  int64_t bucket_bytes_;
  bool tied_;
  // For each parameter, whether it has a slot. One that is frozen again keeps it.
  std::vector<bool> included_;
  bool begun_ = false;
  // Defined only while the members could disagree on which parameters train. Holds the maximum over
  // the members of a hash of that set, and the maximum of its negation, which cancel only if all
  // agree. Buckets that differ between members must never be summed.
  at::Tensor hashes_;
  Work hashing_;
  std::vector<Slot> slots_;
  std::vector<Bucket> buckets_;
  std::mutex mutex_;  // Backward runs on a thread for each device.
  size_t launched_ = 0;
  absl::Status late_gradient_;
};

}  // namespace baton::dist::internal

#endif  // BATON_DIST_DATA_PARALLEL_INTERNAL_BUCKETS_H_
