// Training a list of layers over any layout of ranks: planned, logged, saved and resumed.
//
//   ABSL_ASSIGN_OR_RETURN(auto job, loop::Job::Create(world, layers, loss, make_optimizer,
//                                                     {.pipeline = 2, .out = "runs/a"}));
//   return job.Run(batches);
//
// Every rank makes the same calls. A plain module is a list of one layer with an empty name.
#ifndef BATON_LOOP_JOB_JOB_H_
#define BATON_LOOP_JOB_JOB_H_

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>

#include "absl/status/statusor.h"
#include "baton/dist/pipeline/pipeline.h"
#include "baton/dist/world.h"
#include "baton/loop/job/data.h"
#include "baton/loop/job/options.h"
#include "baton/module/layers.h"

namespace baton::loop {

class Job {
 public:
  // Claims the run's folder, and finds its newest sound checkpoint. Fails if another job has the
  // folder, or if the checkpoint was made with other settings.
  static absl::StatusOr<Job> Create(const dist::World& world, module::Layers layers,
                                    dist::LossFunction loss, OptimizerFactory make_optimizer,
                                    JobOptions options);
  Job(Job&&) noexcept;
  Job& operator=(Job&&) noexcept;
  ~Job();

  // Plans, builds and restores the model, and trains to the last step. Call it once. After SIGINT
  // or SIGTERM on any rank, all stop after the same step, save, and return a cancelled status. A
  // loss or gradient that is not finite is an error, and is never saved.
  absl::Status Run(const Batches& batches);

  // The trained model. Null before `Run`.
  dist::Pipeline* pipeline() const;

  // The last step done, counting those before a resume.
  int64_t step() const;

  // The latest that this process computed.
  std::optional<double> valid_loss() const;

  const std::filesystem::path& folder() const;

  // The newest checkpoint, or empty: a `torch.distributed.checkpoint` folder whose "model" entry
  // holds the parameters and buffers by name, and a tied parameter under its first name only.
  std::filesystem::path checkpoint() const;

 private:
  class Impl;
  explicit Job(std::unique_ptr<Impl> impl);

  std::unique_ptr<Impl> impl_;
};

}  // namespace baton::loop

#endif  // BATON_LOOP_JOB_JOB_H_
