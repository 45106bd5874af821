// A parameter whose rows the replicas divide, and which is whole only while a layer needs it.
// sharded_layers.h gives the overview.
//
// The parameter's handles, the tensors through which modules refer to it, show this rank's rows
// between runs. Within a run they show the whole parameter while it is in use, and otherwise an
// empty tensor. The whole parameter keeps one storage, whose memory is freed and allocated again,
// so the views of it that autograd saved become valid again with each gather. The whole gradient's
// storage does the same, behind a gradient sink.
#ifndef BATON_DIST_PIPELINE_INTERNAL_SHARDED_PARAMETER_H_
#define BATON_DIST_PIPELINE_INTERNAL_SHARDED_PARAMETER_H_

#include <ATen/core/Tensor.h>

#include <memory>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "baton/dist/group.h"
#include "baton/module/gradient_sink.h"

namespace baton::dist::internal {

// All replicas start the same gathers and reductions in the same order.
class ShardedParameter {
 public:
  // False for a parameter that is too small to be worth messages of its own, has fewer rows than
  // there are replicas, is not contiguous, or shares its memory with a tensor besides `handles`.
  static bool CanShard(const std::vector<at::Tensor>& handles, int replicas);

  // Cuts the parameter down to this rank's rows. With `stays_whole` they are a view of the whole
  // parameter, which is then never freed, and is gathered once in a run.
  ShardedParameter(std::string name, std::vector<at::Tensor> handles, Group replicas,
                   bool stays_whole);

  const std::string& name() const { return name_; }
  const at::Tensor& tensor() const { return handles_.front(); }

  // Call these before and after a run. Beginning a training run clears the gradient.
  void Begin(bool training);
  void End() const { Show(rows_); }

  // Starts the gather, unless it has started.
  void Prefetch();
  // Waits for the gather, and shows the whole parameter. In `backward` it can take a gradient.
  absl::Status Use(bool backward);
  void Hide() const { Show(nothing_); }
  // Frees the whole parameter's memory, unless it stays whole. Call `Hide` first.
  void Release();

  // Start and finish the reduce-scatter that adds the replicas' whole gradients to this rank's rows
  // of the gradient. The whole gradient is then freed.
  void StartReduction();
  absl::Status FinishReduction();

  // This rank's rows of the step's gradient so far, and whether this rank added anything to it.
  const at::Tensor& gradient() const { return gradient_; }
  bool used() const { return used_; }

 private:
  void Show(const at::Tensor& data) const;

  std::string name_;
  std::vector<at::Tensor> handles_;
  Group replicas_;
  bool stays_whole_;
  at::Tensor whole_;
  at::Tensor rows_;
  at::Tensor nothing_;
  at::Tensor gradient_;
  std::unique_ptr<module::GradientSink> sink_;
  Work gather_;
  Work reduction_;
  bool gathered_ = false;
  bool reduced_ = false;  // Whether a reduction has finished in this step.
  bool used_ = false;
};

}  // namespace baton::dist::internal

#endif  // BATON_DIST_PIPELINE_INTERNAL_SHARDED_PARAMETER_H_
