#include "baton/loop/job/job.h"

#include <cmath>
#include <map>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "baton/base/errors.h"
#include "baton/dist/coordination.h"
#include "baton/dist/internal/accelerator.h"
#include "baton/loop/job/internal/auto_layout.h"
#include "baton/loop/job/internal/course.h"
#include "baton/loop/job/internal/feed.h"
#include "baton/loop/job/internal/metric_names.h"
#include "baton/loop/job/internal/moving_average.h"
#include "baton/loop/job/internal/planning.h"
#include "baton/serialization/open.h"
#include "baton/serialization/save.h"

namespace baton::loop {
namespace {

using internal::Command;
using serialization::Value;

// The options that must be equal on every rank, or some ranks would wait for ever.
std::map<std::string, std::string> SharedOptions(const JobOptions& o) {
  std::map<std::string, std::string> shared = o.settings;
  shared.insert({
      {"the layout", absl::StrCat(o.schedule, ", chunks ", o.chunks, ", partition ", o.partition,
                                  ", recompute ", o.recompute, " within ", o.memory_budget, ", ",
                                  o.precision, o.shard_optimizer ? ", sharded" : "",
                                  o.shard == "none" ? "" : ", shard " + o.shard)},
      {"the batch", absl::StrCat(o.batch, " in microbatches of ", o.microbatch)},
      {"the last step",
       absl::StrCat(o.steps, o.samples > 0 ? absl::StrCat(" or sample ", o.samples) : "")},
      {"the rate", o.rate ? absl::StrCat(o.rate(1), " to ", o.rate(o.steps)) : "fixed"},
      {"the clipping", absl::StrCat(o.clip)},
      {"the seed", absl::StrCat(o.seed)},
      {"the start",
       absl::StrCat(o.init.empty() ? "random" : "from a file", o.strict_init ? ", strict" : "",
                    o.partial_init ? ", partial" : "")},
      {"the validation", absl::StrCat(o.valid_samples, " samples every ", o.valid_every)},
      {"the epochs", absl::StrCat(o.epochs)},
      {"the best step", absl::StrCat("by '", o.keep_best, "', ", o.keep_best_mode,
                                     ", with a patience of ", o.patience)},
      {"the moving average's decay", absl::StrCat(o.ema_decay)},
      {"compute_metrics", o.compute_metrics ? "set" : "not set"},
      {"the saving", absl::StrCat("every ", o.save_every, o.trace ? ", with a trace" : "",
                                  o.save_frozen ? "" : ", without what is frozen")},
  });
  if (const auto& choose = o.auto_layout) {
    shared["the automatic layout"] = absl::StrCat(
        "a cap of ", choose->memory_cap, " bytes, pipeline ", choose->pipeline ? 0 : o.pipeline,
        ", tensor ranks ", choose->tensor_parallel ? 0 : o.tensor_parallel, ", replicas ",
        choose->data_parallel, choose->shard ? ", any sharding" : "",
        choose->recompute ? ", any recomputation" : "",
        choose->microbatch ? ", any microbatch" : "");
  }
  return shared;
}

// When a method may be called.
enum class When {
  kTraining,  // From `Start` or `Restore` to `Finish`, but not from a callback.
  kStarted,   // From `Start` on, but not from a callback.
  kBuilt,     // From `Start` on.
};

}  // namespace

class Job::Impl : public internal::Course {
 public:
  using Course::Course;

  absl::Status Allows(const char* method, When when) {
    ABSL_RETURN_IF_ERROR(failure);
    const auto refuse = [&](const char* time) {
      return absl::FailedPreconditionError(absl::StrCat("Job::", method, " was called ", time));
    };
    if (!built()) return refuse("before the model was built by Start or Run");
    if (when != When::kBuilt && calling()) return refuse("from a callback");
    return when == When::kTraining && ended ? refuse("after Finish") : absl::OkStatus();
  }

  // Runs `fn` on behalf of `job`. If it fails, the job cannot go on.
  template <typename Fn>
  std::invoke_result_t<Fn> Do(Job& job, const Fn& fn) {
    set_job(job);
    ++depth_;
    auto result = base::Catching(fn);
    --depth_;
    if constexpr (std::is_same_v<decltype(result), absl::Status>) {
      failure.Update(result = Advise(result));
    } else if (!result.ok()) {
      result = Advise(result.status());
      failure.Update(result.status());
    }
    if (!failure.ok() && depth_ == 0) Close();
    return result;
  }

  bool calling() const { return depth_ > 0; }

  bool started = false;
  bool ended = false;
  absl::Status failure;

 private:
  absl::Status Advise(const absl::Status& status) const {
    return dist::internal::AdviseOnGpuMemory(
        status, world().size(),
        "Try a smaller --microbatch, --recompute=full, --precision=bf16, --shard_optimizer, "
        "--shard=parameters, or a longer --pipeline on more GPUs");
  }

  int depth_ = 0;
};

absl::StatusOr<Job> Job::Create(const dist::World& world, module::Layers layers,
                                dist::LossFunction loss, OptimizerFactory make_optimizer,
                                JobOptions options) {
  ABSL_RETURN_IF_ERROR(loop::Validate(options));
  ABSL_RETURN_IF_ERROR(layers.Validate());
  if (!loss || !make_optimizer) {
    return absl::InvalidArgumentError("the loss function or the optimizer factory is null");
  }
  ABSL_RETURN_IF_ERROR(dist::CheckAgreement(world.group(), SharedOptions(options)));
  std::optional<dist::Mesh> mesh;
  if (!options.auto_layout) {
    ABSL_ASSIGN_OR_RETURN(
        mesh, dist::Mesh::CreateWithTensorRanks(world, options.pipeline, options.tensor_parallel));
  }
  ABSL_RETURN_IF_ERROR(mesh ? internal::CheckFit(layers, options)
                            : internal::CheckAutoLayout(layers, options, world.size()));
  ABSL_ASSIGN_OR_RETURN(auto folder, internal::RunFolder::Claim(world.group(), options.out));
  std::map<std::string, std::string> settings = options.settings;
  settings.emplace("seed", absl::StrCat(options.seed));
  ABSL_ASSIGN_OR_RETURN(auto position, internal::FindPosition(world.group(), folder, settings,
                                                              options.newer_settings));
  return Job(std::make_unique<Impl>(world, std::move(mesh), std::move(layers), std::move(loss),
                                    std::move(make_optimizer), std::move(options),
                                    std::move(folder), std::move(position)));
}

Job::Job(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}
Job::Job(Job&&) noexcept = default;
Job& Job::operator=(Job&&) noexcept = default;
Job::~Job() = default;

absl::Status Job::AddCallback(std::string name, std::shared_ptr<Callback> callback) {
  if (impl_->started) return absl::FailedPreconditionError("add callbacks before the job starts");
  return impl_->callbacks().Add(std::move(name), std::move(callback));
}

absl::Status Job::Run(const Data& training, const Data& validation) {
  ABSL_RETURN_IF_ERROR(Start(training, validation));
  while (!done()) ABSL_RETURN_IF_ERROR(Step().status());
  return Finish();
}

absl::Status Job::Run(const Batches& batches) { return Run(Data{.batches = batches}); }

absl::Status Job::Start(const Data& training, const Data& validation) {
  if (std::exchange(impl_->started, true)) {
    return absl::FailedPreconditionError("a job runs only once");
  }
  return impl_->Do(*this, [&] { return impl_->Start(training, validation); });
}

absl::StatusOr<StepReport> Job::Step() {
  ABSL_RETURN_IF_ERROR(impl_->Allows("Step", When::kTraining));
  return impl_->Do(*this, [&] { return impl_->Step(nullptr); });
}

absl::StatusOr<StepReport> Job::Step(const Batch& batch) {
  ABSL_RETURN_IF_ERROR(impl_->Allows("Step", When::kTraining));
  ABSL_RETURN_IF_ERROR(base::Catching([&] {
    internal::ToValues(batch, impl_->options());
    TORCH_CHECK(internal::CountSamples(batch) > 0, "the batch has no samples");
  }));
  return impl_->Do(*this, [&] { return impl_->Step(&batch); });
}

bool Job::done() const { return impl_->ended || !impl_->failure.ok() || impl_->done(); }

absl::StatusOr<Evaluation> Job::Validate() {
  ABSL_RETURN_IF_ERROR(impl_->Allows("Validate", When::kStarted));
  if (impl_->options().valid_samples == 0) {
    return absl::FailedPreconditionError("the job has no validation data");
  }
  return impl_->Do(*this, [&] { return impl_->Validate(); });
}

absl::StatusOr<Evaluation> Job::Evaluate(const Data& data) {
  ABSL_RETURN_IF_ERROR(impl_->Allows("Evaluate", When::kBuilt));
  if (!data.batches || data.size < 1 || data.size >= int64_t{1} << 31) {
    return absl::InvalidArgumentError("the data to evaluate must have a size from 1 to 2^31 - 1");
  }
  return impl_->Do(*this, [&] { return impl_->Evaluate(data); });
}

absl::StatusOr<module::Values> Job::Predict(const Batch& batch) {
  ABSL_RETURN_IF_ERROR(impl_->Allows("Predict", When::kBuilt));
  ABSL_RETURN_IF_ERROR(base::Catching([&] { internal::ToValues(batch, impl_->options()); }));
  return impl_->Do(*this, [&] { return impl_->trainee()->Predict(batch); });
}

absl::Status Job::Save() {
  ABSL_RETURN_IF_ERROR(impl_->Allows("Save", When::kTraining));
  return impl_->Do(*this, [&] { return impl_->Save(); });
}

absl::Status Job::Restore(int64_t step) {
  ABSL_RETURN_IF_ERROR(impl_->Allows("Restore", When::kStarted));
  ABSL_RETURN_IF_ERROR(impl_->Do(*this, [&] { return impl_->CompleteSaves(); }));
  ABSL_ASSIGN_OR_RETURN(
      const auto position,
      internal::ReadPosition(impl_->world(), impl_->folder(), step, impl_->position().settings));
  impl_->ended = false;
  return impl_->Do(*this, [&] { return impl_->Restore(position); });
}

absl::Status Job::Finish() {
  ABSL_RETURN_IF_ERROR(impl_->Allows("Finish", When::kTraining));
  impl_->ended = true;
  ABSL_RETURN_IF_ERROR(impl_->Do(*this, [&] { return impl_->Finish(); }));
  return impl_->TakeInterruption();
}

void Job::Stop() { impl_->Steer({Command::Kind::kStop}); }
void Job::RequestSave() { impl_->Steer({Command::Kind::kSave}); }

absl::Status Job::Log(const std::string& name, double value) {
  if (name.empty() || internal::IsLoggedByTheJob(name)) {
    return absl::InvalidArgumentError(
        absl::StrCat("cannot log '", name, "': the name is empty, or the job logs it itself"));
  }
  impl_->Steer({Command::Kind::kLog, name, value});
  return absl::OkStatus();
}

absl::Status Job::SetLearningRateScale(double scale) {
  if (!std::isfinite(scale) || scale < 0) {
    return absl::InvalidArgumentError(absl::StrCat("cannot scale the learning rate by ", scale));
  }
  impl_->Steer({Command::Kind::kScale, "", scale});
  return absl::OkStatus();
}

absl::Status Job::SetTrainable(const std::string& name, bool trainable) {
  ABSL_RETURN_IF_ERROR(impl_->Allows("SetTrainable", When::kBuilt));
  if (!impl_->trainee()->HasParameters(name)) {
    return absl::NotFoundError(absl::StrCat("the model has no parameter in '", name, "'"));
  }
  impl_->Steer({Command::Kind::kTrainable, name, trainable ? 1.0 : 0.0});
  return absl::OkStatus();
}

absl::StatusOr<module::NamedTensors> Job::ParameterState(
    const std::string& name, const std::function<at::Tensor(const at::Tensor&)>& make) {
  ABSL_RETURN_IF_ERROR(impl_->Allows("ParameterState", When::kBuilt));
  if (name.empty() || (name == internal::kMovingAverage && impl_->options().ema_decay == 0)) {
    return absl::InvalidArgumentError(
        "a parameter state needs a name, and 'ema' is kept for that of ema_decay");
  }
  return base::Catching([&]() -> absl::StatusOr<module::NamedTensors> {
    const bool makes = make && name != internal::kMovingAverage;
    return impl_->trainee()->states().Get(
        name, [&](const at::Tensor& parameter) { return makes ? make(parameter) : at::Tensor(); });
  });
}

absl::StatusOr<Value> Job::OpenWeights() const {
  return base::Catching([&]() -> absl::StatusOr<Value> {
    const std::filesystem::path path = impl_->folder().Checkpoint(exported_step());
    if (!exists(path)) {
      return absl::FailedPreconditionError(
          absl::StrCat("step ", exported_step(), " has no checkpoint to take the weights from"));
    }
    ABSL_ASSIGN_OR_RETURN(const Value checkpoint, serialization::Open(path));
    const Value* model = checkpoint.Find("model");
    if (model == nullptr) return absl::DataLossError(path.string() + " holds no model");
    return impl_->options().ema_decay > 0 ? internal::WithAverages(*model, checkpoint) : *model;
  });
}

absl::Status Job::Export(const std::filesystem::path& path) {
  if (impl_->Allows("Export", When::kTraining).ok()) {
    ABSL_RETURN_IF_ERROR(impl_->Do(*this, [&] { return impl_->SaveForExport(); }));
  }
  return dist::RankZeroFirst(impl_->world(), [&]() -> absl::Status {
    if (impl_->world().rank() != 0) return absl::OkStatus();
    ABSL_ASSIGN_OR_RETURN(Value weights, OpenWeights());
    for (const auto& tie : impl_->layers().ties()) {
      if (weights.Find(tie.front()) == nullptr) continue;
      for (const std::string& name : tie) weights.Set(name, *weights.Find(tie.front()));
    }
    return serialization::Save(weights, path);
  });
}

int64_t Job::exported_step() const { return impl_->exported_step(); }

std::optional<double> Job::best_value() const {
  const internal::Best& best = impl_->position().best;
  if (impl_->options().keep_best.empty() || best.step == 0) return std::nullopt;
  return best.value;
}

dist::Pipeline* Job::pipeline() const {
  return impl_->trainee() == nullptr ? nullptr : impl_->trainee()->pipeline();
}

int64_t Job::step() const { return impl_->position().step; }
int64_t Job::samples() const { return impl_->position().samples; }
const Metrics& Job::metrics() const { return impl_->metrics(); }
std::optional<double> Job::valid_loss() const { return impl_->valid_loss(); }
double Job::learning_rate() const { return impl_->built() ? impl_->learning_rate() : 0; }
double Job::learning_rate_scale() const { return impl_->position().lr_scale; }
const JobOptions& Job::options() const { return impl_->options(); }
const std::filesystem::path& Job::folder() const { return impl_->folder().path(); }

std::filesystem::path Job::checkpoint() const {
  const auto steps =
      base::Catching([&] { return absl::StatusOr<std::vector<int64_t>>(impl_->folder().Steps()); });
  return steps.ok() && !steps->empty() ? impl_->folder().Checkpoint(steps->front()) : "";
}

}  // namespace baton::loop
