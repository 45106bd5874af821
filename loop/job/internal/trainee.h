// The model that a job trains, as one rank holds it: its layers, optimizer and parameter states.
#ifndef BATON_LOOP_JOB_INTERNAL_TRAINEE_H_
#define BATON_LOOP_JOB_INTERNAL_TRAINEE_H_

#include <filesystem>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "baton/loop/job/internal/feed.h"
#include "baton/loop/job/internal/layout.h"
#include "baton/loop/job/internal/learner.h"
#include "baton/loop/job/internal/parameter_states.h"

namespace baton::loop::internal {

// Returns rank 0's `metrics` on every rank.
absl::StatusOr<Metrics> RankZeroMetrics(const dist::Group& world, const Metrics& metrics);

// Every rank makes the same calls. Methods may throw what LibTorch or the user's functions throw.
class Trainee {
 public:
  // What the model is built from. The referenced objects must outlive the trainee.
  struct Recipe {
    const dist::Mesh& mesh;
    const module::Layers& layers;
    const dist::LossFunction& loss;
    const OptimizerFactory& make_optimizer;
    const JobOptions& options;
  };

  Trainee(const Recipe& recipe, Layout layout) : recipe_(recipe), layout_(std::move(layout)) {}
  Trainee(const Trainee&) = delete;
  Trainee& operator=(const Trainee&) = delete;

  // Builds the model, in place of any earlier one, and loads `checkpoint` into it. If `checkpoint`
  // is empty, the model is initialized as for a new run. Otherwise `load_rest` is called with the
  // opened checkpoint.
  absl::Status Build(const std::filesystem::path& checkpoint,
                     absl::FunctionRef<absl::Status(const serialization::Value&)> load_rest);

  bool built() const { return built_; }
  // Null until `Build` has made it.
  dist::Pipeline* pipeline() const { return pipeline_.get(); }
  Learner& learner() const { return *learner_; }
  ParameterStates& states() const { return *states_; }

  // `Evaluate` and `Predict` use the moving average, if there is one, and leave the random
  // generators as they were.
  absl::StatusOr<Evaluation> Evaluate(const Feed& feed);
  absl::StatusOr<module::Values> Predict(const Batch& batch);

  // Evaluates the first and last microbatches, so that a fault shows before there is training to
  // lose.
  absl::Status TryEvaluation(const Feed& feed);

  // Replaces the weights with their moving average, at the end of training.
  void AdoptAverages();

  // Whether any rank has a parameter that `Job::SetTrainable` would find under `name`.
  bool HasParameters(const std::string& name) const;
  void SetTrainable(const std::string& name, bool trainable);

 private:
  absl::Status Load(const std::filesystem::path& checkpoint,
                    absl::FunctionRef<absl::Status(const serialization::Value&)> load_rest,
                    serialization::LoadReport& initial);
  absl::Status GatherNames();
  absl::Status AddWeightlessMetrics(Metrics& metrics) const;
  absl::Status AddComputedMetrics(Evaluation& evaluation) const;

  const dist::Group& world() const { return recipe_.mesh.world().group(); }

  const Recipe recipe_;
  const Layout layout_;
  bool built_ = false;
  std::unique_ptr<dist::Pipeline> pipeline_;
  std::unique_ptr<Learner> learner_;
  std::unique_ptr<ParameterStates> states_;
  // Maps every name of every rank's parameters to the name that the parameter is held under.
  std::map<std::string, std::string> names_;
  // The metrics that the loss has returned on this rank since the latest evaluation began.
  std::set<std::string> returned_metrics_;
  // Whether each parameter required a gradient at the first build. Later builds restore this,
  // because a factory may return the same module each time.
  std::map<std::string, bool> trainable_at_first_;
};

}  // namespace baton::loop::internal

#endif  // BATON_LOOP_JOB_INTERNAL_TRAINEE_H_
