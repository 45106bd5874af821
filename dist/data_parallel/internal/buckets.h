// Gradients as views of a few flat buffers, which are summed over a group while backward goes on.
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

  // Begins a step, unless one has begun. If a parameter has been unfrozen, this takes it in and
  // returns true, and earlier indices and sinks are void. `Finish` fails, now and from then on,
  // unless all members have unfrozen the same ones.
  bool Begin();

  // In the order in which backward should reach them. Indices below are into this.
  int size() const { return static_cast<int>(slots_.size()); }
  const std::string& name(int index) const { return slots_[index].name; }
  module::GradientSink& sink(int index) const { return *slots_[index].sink; }

  // The next backward pass to reach the parameter is the step's last, so its sum can then start.
  void Arm(int index) { slots_[index].armed = true; }
  // Nothing more will be added to the gradient.
  void Close(int index);

  // Closes the rest, and starts every sum that has not started.
  void CloseAll();
  // The same, and waits. A parameter that no member used is left without a gradient.
  absl::Status Finish();

  // This member's share of the gradients' sum of squares, as a double on their device.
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
  // While the members could disagree: the most, over them, of a hash of what `Trains` and of its
  // negation. Buckets that differ between members must never be summed.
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
