#include "baton/loop/job/job.h"

#include <algorithm>
#include <cmath>
#include <csignal>
#include <iostream>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "baton/base/command_line.h"
#include "baton/base/errors.h"
#include "baton/base/trace.h"
#include "baton/dist/coordination.h"
#include "baton/loop/job/internal/initial_weights.h"
#include "baton/loop/job/internal/learner.h"
#include "baton/loop/job/internal/planning.h"
#include "baton/loop/job/internal/position.h"
#include "baton/loop/job/internal/reporter.h"
#include "baton/loop/job/internal/request.h"
#include "baton/loop/job/internal/run_folder.h"
#include "baton/loop/job/internal/saver.h"
#include "baton/loop/signals.h"
#include "baton/module/seeds.h"
#include "baton/serialization/open.h"

namespace baton::loop {
namespace {

using serialization::Value;

constexpr int kTracedSteps = 10;
// Each rank adds this to the step's tally for SIGINT, and 1 for SIGTERM.
constexpr double kInterruptVote = 1 << 24;
// Rank 0 adds this when its clock says that a save is due.
constexpr double kSaveVote = kInterruptVote * kInterruptVote;

// What every rank must have been told alike, or some would wait for ever.
std::map<std::string, std::string> SharedOptions(const JobOptions& o) {
  std::map<std::string, std::string> shared = o.settings;
  shared.insert({
      {"the layout", absl::StrCat(o.schedule, ", chunks ", o.chunks, ", partition ", o.partition,
                                  ", recompute ", o.recompute, " within ", o.memory_budget, ", ",
                                  o.precision, o.shard_optimizer ? ", sharded" : "")},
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
      {"the saving", absl::StrCat("every ", o.save_every, o.trace ? ", with a trace" : "",
                                  o.save_frozen ? "" : ", without what is frozen")},
  });
  return shared;
}

}  // namespace

class Job::Impl {
 public:
  absl::Status Run(const Batches& batches) {
    if (pipeline != nullptr) return absl::FailedPreconditionError("a job runs only once");
    const bool finished = position.step >= options.steps;
    if (position.step > 0 && speaks()) {
      std::cerr << absl::StrCat(
          finished ? "This run has already finished, at step " : "Resuming after step ",
          position.step, ".\n");
    }
    ABSL_RETURN_IF_ERROR(Build(batches));
    if (finished) return options.valid_samples > 0 ? Evaluate() : absl::OkStatus();
    ABSL_RETURN_IF_ERROR(TryValidation());

    const StopSignals signals({.announce = speaks()});
    ABSL_ASSIGN_OR_RETURN(dist::Group saving, world().Duplicate());
    saver.emplace(std::move(saving), folder, options.keep);
    const absl::StatusOr<int> signal = base::Catching([&] { return Train(batches, signals); });
    // Whatever went wrong since, a checkpoint of an earlier step is worth finishing.
    const absl::Status saved = saver->Wait();
    ABSL_RETURN_IF_ERROR(signal.status());
    ABSL_RETURN_IF_ERROR(saved);
    if (position.step >= options.steps) return absl::OkStatus();
    return base::StoppedBySignal(*signal, absl::StrCat("stopped after step ", position.step,
                                                       ", and saved in ", folder.path().string()));
  }

  const dist::Mesh mesh;
  const module::Layers layers;
  const dist::LossFunction loss;
  const OptimizerFactory make_optimizer;
  const JobOptions options;
  const internal::RunFolder folder;
  internal::Position position;
  std::unique_ptr<dist::Pipeline> pipeline = nullptr;
  std::unique_ptr<internal::Learner> learner = nullptr;
  std::optional<internal::Saver> saver = std::nullopt;
  std::optional<double> valid_loss = std::nullopt;
  absl::Time saved_at = absl::InfinitePast();
  bool save_due = false;  // By `save_interval`, on every rank alike.

 private:
  const dist::Group& world() const { return mesh.world().group(); }
  bool speaks() const { return options.verbose && world().rank() == 0; }

  int Count(int64_t samples) const {
    return static_cast<int>((samples + options.microbatch - 1) / options.microbatch);
  }

  // The samples of the next step. A finished run still plans for a whole batch.
  int64_t NextBatch() const {
    const int64_t left = options.samples - position.samples;
    return left > 0 ? std::min(left, options.batch) : options.batch;
  }

  // The microbatches of the next step, over `samples` from `first`.
  dist::Microbatches Cut(const Batches& batches, int64_t step, int64_t first,
                         int64_t samples) const {
    return [=, this, &batches](int index) {
      const int64_t begin = index * options.microbatch;
      // Random augmentation is then the same on every rank and layout, and after a resume.
      module::SeedGenerators(
          module::DeriveSeed(module::DeriveSeed(options.seed, "batches"), first + begin),
          mesh.world().device());
      module::Values values;
      values.named =
          batches(step, first + begin, first + std::min(samples, begin + options.microbatch));
      for (const std::string& name : options.inputs) {
        TORCH_CHECK(values.named.contains(name), "the batch has no tensor named '", name, "'");
        values.positional.push_back(values.named[name]);
      }
      return values;
    };
  }

  absl::Status Build(const Batches& batches) {
    ABSL_ASSIGN_OR_RETURN(
        const internal::Layout layout,
        internal::ChooseLayout({mesh, layers, loss, options, folder.path(), Count(options.batch),
                                Cut(batches, position.step + 1, position.samples, NextBatch()),
                                position.step > 0}));
    ABSL_ASSIGN_OR_RETURN(const auto request, internal::Request::Parse(options));
    dist::PipelineOptions how = layout.ToPipelineOptions(layers);
    how.seed = options.seed;
    how.autocast = request.autocast;
    ABSL_ASSIGN_OR_RETURN(pipeline, dist::Pipeline::Create(mesh, layers, loss, std::move(how)));
    if (speaks()) std::cerr << layout.Describe(mesh, layers, pipeline->stage_ranks());
    // Reading may take longer on one rank than an operation is allowed to.
    serialization::LoadReport initial;
    ABSL_RETURN_IF_ERROR(dist::Rejoin(world(), base::Catching([&] { return Load(initial); })));
    if (!options.init.empty() && position.step == 0) {
      ABSL_RETURN_IF_ERROR(internal::CheckInitialWeights(world(), options, initial));
    }
    ABSL_RETURN_IF_ERROR(learner->Agree(world()));
    position.optimizer = learner->kind();
    return absl::OkStatus();
  }

  absl::Status Load(serialization::LoadReport& initial) {
    learner = std::make_unique<internal::Learner>(*pipeline, make_optimizer,
                                                  options.shard_optimizer, options.save_frozen);
    // Frozen weights that a checkpoint leaves out are made again as they were at first.
    const bool from_the_start = position.step == 0 || !options.save_frozen;
    if (!options.init.empty() && from_the_start) {
      ABSL_ASSIGN_OR_RETURN(const Value weights, serialization::Open(options.init));
      ABSL_ASSIGN_OR_RETURN(const auto shared, internal::FindSharedKeys(weights, pipeline->stack(),
                                                                        options.init_keys));
      auto report = learner->Initialize(weights, shared.keys, options.partial_init);
      ABSL_RETURN_IF_ERROR(base::Within(options.init.string(), report.status()));
      initial = *std::move(report);
      initial.loaded.insert(initial.loaded.end(), shared.copies.begin(), shared.copies.end());
    }
    if (options.after_init && from_the_start) {
      ABSL_RETURN_IF_ERROR(options.after_init(learner->ModelState()));
    }
    if (position.step == 0) return absl::OkStatus();
    const std::filesystem::path path = folder.Checkpoint(position.step);
    const std::string context = absl::StrCat("cannot resume from ", path.string());
    // Rank 0 has just checked all of it.
    ABSL_ASSIGN_OR_RETURN(const Value checkpoint, serialization::Open(path, {.check_crc = false}));
    ABSL_RETURN_IF_ERROR(base::Within(context, learner->Restore(checkpoint)));
    for (const auto& [name, object] : options.state) {
      const Value* saved = checkpoint.FindPath({"state", name});
      ABSL_RETURN_IF_ERROR(base::Within(
          absl::StrCat(context, ": the state '", name, "'"),
          saved == nullptr ? absl::NotFoundError("it is not there") : object->LoadState(*saved)));
    }
    return absl::OkStatus();
  }

  // Returns the signal that stopped it, if any.
  absl::StatusOr<int> Train(const Batches& batches, const StopSignals& signals) {
    std::optional<internal::Reporter> reporter;
    if (world().rank() == 0) {
      ABSL_ASSIGN_OR_RETURN(auto opened, internal::Reporter::Open(folder.path(), position.step,
                                                                  world().size(), options));
      reporter.emplace(std::move(opened));
    }
    if (options.trace) base::StartTracing();
    const int64_t last_traced = position.step + kTracedSteps;
    saved_at = absl::Now();
    for (int signal = 0;;) {
      ABSL_ASSIGN_OR_RETURN(const StepReport report, Step(batches, signals, signal));
      const bool last = signal != 0 || report.step == options.steps;
      if (reporter) {
        ABSL_RETURN_IF_ERROR(reporter->Add(report));
      }
      for (const auto& callback : options.callbacks) {
        ABSL_RETURN_IF_ERROR(callback(report));
      }
      if (options.trace && (report.step == last_traced || (last && report.step < last_traced))) {
        ABSL_RETURN_IF_ERROR(WriteTrace());
      }
      if (last || save_due || (options.save_every > 0 && report.step % options.save_every == 0)) {
        ABSL_RETURN_IF_ERROR(Save(last));
      }
      if (last) return signal;
    }
  }

  absl::StatusOr<StepReport> Step(const Batches& batches, const StopSignals& signals, int& signal) {
    const absl::Time start = absl::Now();
    const int64_t step = position.step + 1;
    const int64_t first = position.samples;
    const int64_t samples = NextBatch();
    learner->FollowFreezing();
    const auto result = pipeline->Step(
        Count(samples), Cut(batches, step, first, samples),
        {.seed = module::DeriveSeed(options.seed, step),
         .clip = options.clip,
         .apply_scale = !learner->scales(),
         .tally = [&]() -> double {
           const bool due = world().rank() == 0 && absl::Now() - saved_at >= options.save_interval;
           const int requested = signals.requested();
           return (due ? kSaveVote : 0) + (requested == SIGINT ? kInterruptVote : requested != 0);
         }});
    ABSL_RETURN_IF_ERROR(base::Within(absl::StrCat("step ", step), result.status()));
    if (!std::isfinite(result->loss) || !std::isfinite(result->grad_norm)) {
      return absl::InternalError(absl::StrCat(
          "step ", step, " is not finite: its loss is ", result->loss, " and its gradient norm ",
          result->grad_norm, ", so it was not applied or saved"));
    }
    save_due = result->tally >= kSaveVote;
    const double stop_votes = std::fmod(result->tally, kSaveVote);
    if (stop_votes > 0) signal = stop_votes >= kInterruptVote ? SIGINT : SIGTERM;
    ABSL_RETURN_IF_ERROR(saver->AwaitCopy());
    {
      const base::TraceScope trace("update");
      // A run that is measured in samples keeps its place in the schedule if the batch changes.
      const int64_t place =
          options.samples > 0 ? (first + samples + options.batch - 1) / options.batch : step;
      const auto rate = options.rate ? std::optional(options.rate(place)) : std::nullopt;
      // With nothing to learn from, momentum and weight decay would still move the weights.
      if (result->weight > 0) {
        ABSL_RETURN_IF_ERROR(learner->Update(learner->scales() ? result->scale : 1, rate));
      }
      position.lr = rate.value_or(learner->rate());
    }
    position.step = step;
    position.samples += samples;

    StepReport report = {step,        result->loss,   result->grad_norm,
                         position.lr, result->weight, absl::ToDoubleSeconds(absl::Now() - start),
                         std::nullopt};
    if (options.count_input_tokens) {
      report.input_tokens = options.count_input_tokens(first, position.samples);
    }
    if (options.valid_samples > 0 &&
        (step == options.steps || (options.valid_every > 0 && step % options.valid_every == 0))) {
      ABSL_RETURN_IF_ERROR(Evaluate());
      report.valid_loss = valid_loss;
    }
    return report;
  }

  absl::Status Evaluate() {
    const int64_t samples = options.valid_samples;
    const auto result =
        pipeline->Evaluate(Count(samples), Cut(options.valid_batches, position.step, 0, samples));
    ABSL_RETURN_IF_ERROR(base::Within("validation", result.status()));
    if (result->weight > 0) {
      valid_loss = result->loss;
    } else {
      valid_loss.reset();
      if (speaks()) std::cerr << "Warning: the validation data has no label that counts.\n";
    }
    return absl::OkStatus();
  }

  // Its first and last microbatches, so that a fault shows before there is training to lose.
  absl::Status TryValidation() {
    const int count = Count(options.valid_samples);
    if (count == 0) {
      if (options.valid_batches && speaks()) {
        std::cerr << "Warning: valid_samples is 0, so valid_batches is never evaluated.\n";
      }
      return absl::OkStatus();
    }
    const auto load = Cut(options.valid_batches, position.step, 0, options.valid_samples);
    const auto ends = [&](int index) { return load(index == 0 ? 0 : count - 1); };
    return base::Within("validation", pipeline->Evaluate(std::min(count, 2), ends).status());
  }

  absl::Status Save(bool last) {
    const base::TraceScope trace("start saving");
    saved_at = absl::Now();
    Value extra = Value::Dict();
    for (const auto& [name, object] : options.state) {
      if (world().rank() != 0) break;
      ABSL_ASSIGN_OR_RETURN(const Value state, object->SaveState());
      extra.Set(name, state.MapTensors([](const serialization::LazyTensor& tensor) {
        return tensor.in_memory() != nullptr ? Value(tensor.in_memory()->detach().clone()) : tensor;
      }));
    }
    learner->FollowFreezing();
    ABSL_ASSIGN_OR_RETURN(auto share, learner->ShareToSave());
    return saver->Start(position, std::move(share), std::move(extra), last);
  }

  absl::Status WriteTrace() const {
    ABSL_ASSIGN_OR_RETURN(const auto ranks,
                          world().AllGatherBytes(base::StopTracing(world().rank())));
    return world().rank() == 0 ? base::WriteTrace(folder.path() / "trace.json", ranks)
                               : absl::OkStatus();
  }
};

absl::StatusOr<Job> Job::Create(const dist::World& world, module::Layers layers,
                                dist::LossFunction loss, OptimizerFactory make_optimizer,
                                JobOptions options) {
  ABSL_RETURN_IF_ERROR(Validate(options));
  ABSL_RETURN_IF_ERROR(layers.Validate());
  if (!loss || !make_optimizer) {
    return absl::InvalidArgumentError("the loss function or the optimizer factory is null");
  }
  ABSL_RETURN_IF_ERROR(dist::CheckAgreement(world.group(), SharedOptions(options)));
  ABSL_ASSIGN_OR_RETURN(dist::Mesh mesh, dist::Mesh::Create(world, options.pipeline));
  ABSL_RETURN_IF_ERROR(internal::CheckFit(layers, options));
  ABSL_ASSIGN_OR_RETURN(auto folder, internal::RunFolder::Claim(world.group(), options.out));
  std::map<std::string, std::string> settings = options.settings;
  settings.emplace("seed", absl::StrCat(options.seed));
  ABSL_ASSIGN_OR_RETURN(auto position, internal::FindPosition(world.group(), folder, settings,
                                                              options.newer_settings));
  if (options.samples > 0) {
    // The batch size may have changed since the run began.
    const int64_t left = std::max<int64_t>(options.samples - position.samples, 0);
    options.steps = position.step + (left + options.batch - 1) / options.batch;
  }
  return Job(std::unique_ptr<Impl>(new Impl{std::move(mesh), std::move(layers), std::move(loss),
                                            std::move(make_optimizer), std::move(options),
                                            std::move(folder), std::move(position)}));
}

Job::Job(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}
Job::Job(Job&&) noexcept = default;
Job& Job::operator=(Job&&) noexcept = default;
Job::~Job() = default;

absl::Status Job::Run(const Batches& batches) {
  return base::Catching([&] { return impl_->Run(batches); });
}

dist::Pipeline* Job::pipeline() const { return impl_->pipeline.get(); }
int64_t Job::step() const { return impl_->position.step; }
std::optional<double> Job::valid_loss() const { return impl_->valid_loss; }
const std::filesystem::path& Job::folder() const { return impl_->folder.path(); }

std::filesystem::path Job::checkpoint() const {
  const auto steps =
      base::Catching([&] { return absl::StatusOr<std::vector<int64_t>>(impl_->folder.Steps()); });
  return steps.ok() && !steps->empty() ? impl_->folder.Checkpoint(steps->front()) : "";
}

}  // namespace baton::loop
