#include "baton/loop/job/internal/course.h"

#include <cmath>
#include <iostream>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "baton/base/command_line.h"
#include "baton/base/errors.h"
#include "baton/base/trace.h"
#include "baton/dist/coordination.h"
#include "baton/kernels/allocator.h"
#include "baton/loop/internal/stop_vote.h"
#include "baton/loop/job/internal/auto_layout.h"
#include "baton/loop/job/internal/generator_guard.h"
#include "baton/loop/job/internal/metric_names.h"
#include "baton/loop/job/internal/moving_average.h"
#include "baton/loop/job/internal/planning.h"
#include "baton/loop/job/internal/user_state.h"
#include "baton/module/seeds.h"

namespace baton::loop::internal {
namespace {

// Rank 0 adds these to its stop vote: its clock says that a save is due, and a save has ended.
constexpr double kSaveVote = kAboveStopVotes;
constexpr double kSavedVote = 2 * kSaveVote;

}  // namespace

Course::Course(dist::World joined, std::optional<dist::Mesh> mesh, module::Layers layers,
               dist::LossFunction loss, OptimizerFactory make_optimizer, JobOptions options,
               RunFolder folder, Position position)
    : world_(std::move(joined)),
      mesh_(std::move(mesh)),
      layers_(std::move(layers)),
      loss_(std::move(loss)),
      make_optimizer_(std::move(make_optimizer)),
      options_(std::move(options)),
      folder_(std::move(folder)),
      position_(std::move(position)),
      callbacks_(world()),
      logbook_(world(), folder_.path()) {}

Feed Course::Cut(const Batches& batches, int64_t step, int64_t first, int64_t samples) const {
  return {options_, world_.device(), batches, step, first, samples};
}

// Returns the learning rate for the next update, whose batch has `samples` samples, or nothing to
// leave the optimizer's own.
std::optional<double> Course::RateFor(int64_t samples) const {
  // A run that is measured in samples keeps its place in the schedule if the batch changes.
  const int64_t place = options_.samples > 0
                            ? (position_.samples + samples + options_.batch - 1) / options_.batch
                            : position_.step + 1;
  if (options_.rate) return options_.rate(place) * position_.lr_scale;
  if (!rate_scaled_ && position_.lr_scale == 1) return std::nullopt;
  return trainee_->learner().top_rate() * position_.lr_scale;
}

double Course::learning_rate() const {
  return RateFor(NextBatch(options_, position_)).value_or(trainee_->learner().rate());
}

void Course::Seed(const char* purpose) const {
  module::SeedGenerators(
      module::DeriveSeed(module::DeriveSeed(options_.seed, purpose), position_.step),
      world_.device());
}

absl::Status Course::TakeData(const Data& training, const Data& validation) {
  ABSL_RETURN_IF_ERROR(
      dist::CheckAgreement(world(), {{"the training data's size", absl::StrCat(training.size)},
                                     {"the validation data's size", absl::StrCat(validation.size)},
                                     {"the list of callbacks", callbacks_.names()}}));
  if (!training.batches) return absl::InvalidArgumentError("the training data is null");
  training_ = training;
  if (validation.batches) {
    options_.valid_batches = validation.batches;
    options_.valid_samples = validation.size;
  }
  return FitLengthToData(training.size, position_, options_);
}

absl::Status Course::Start(const Data& training, const Data& validation) {
  ABSL_RETURN_IF_ERROR(TakeData(training, validation));
  // A resume that brings in `keep_best` counts the step that it resumes from.
  validated_ = position_.step == 0 || options_.keep_best.empty() || !position_.best.metric.empty();
  ABSL_RETURN_IF_ERROR(position_.best.Follow(options_));
  if (position_.step > 0 && speaks()) {
    std::cerr << absl::StrCat(
        finished() ? "This run has already finished, at step " : "Resuming after step ",
        position_.step, ".\n");
  }
  ABSL_ASSIGN_OR_RETURN(Layout layout, Plan());
  saves_in_background_ = layout.saves_in_background;
  trainee_.emplace(Trainee::Recipe{*mesh_, layers_, loss_, make_optimizer_, options_},
                   std::move(layout));
  ABSL_RETURN_IF_ERROR(Build());
  if (!finished() && options_.valid_samples > 0) {
    const GeneratorGuard guard(world_.device());
    const Feed feed = Cut(options_.valid_batches, position_.step, 0, options_.valid_samples);
    ABSL_RETURN_IF_ERROR(base::Within("validation", trainee_->TryEvaluation(feed)));
  } else if (!finished() && options_.valid_batches && speaks()) {
    std::cerr << "Warning: valid_samples is 0, so valid_batches is never evaluated.\n";
  }
  if (!finished() || !validated_) {
    ABSL_RETURN_IF_ERROR(BeginRecording());
  }
  ABSL_RETURN_IF_ERROR(Call("OnStart", true, [&](Callback& it) { return it.OnStart(*job_); }));
  if (validated_ && (recording_ || options_.valid_samples == 0)) return absl::OkStatus();
  revalidating_ = true;
  ABSL_RETURN_IF_ERROR(Validate().status());
  revalidating_ = false;
  return absl::OkStatus();
}

absl::StatusOr<Layout> Course::Plan() {
  const auto load = [&](int64_t samples) {
    if (options_.auto_layout && options_.auto_layout->largest_batch) {
      return ToValues(options_.auto_layout->largest_batch(samples), options_);
    }
    JobOptions options = options_;
    options.microbatch = samples;
    return Feed{options,           world_.device(),
                training_.batches, position_.step + 1,
                position_.samples, NextBatch(options_, position_)}(0);
  };
  const PlanningTask task = {world_, layers_,           loss_, options_, folder_.path(),
                             load,   position_.step > 0};
  if (mesh_) return ChooseLayout(task, *mesh_);
  ABSL_ASSIGN_OR_RETURN(Layout layout, ChooseAutoLayout(task, options_));
  ABSL_ASSIGN_OR_RETURN(mesh_, dist::Mesh::CreateWithTensorRanks(world_, options_.pipeline,
                                                                 options_.tensor_parallel));
  return layout;
}

absl::Status Course::Build() {
  ABSL_RETURN_IF_ERROR(trainee_->Build(position_.step > 0 ? folder_.Checkpoint(position_.step) : "",
                                       [&](const serialization::Value& checkpoint) {
                                         return LoadUserState(checkpoint, options_, callbacks_);
                                       }));
  // Otherwise the memory that timing and building left cached would add to the process's later
  // peak.
  if (options_.auto_layout) kernels::ReleaseCachedMemory();
  position_.optimizer = trainee_->learner().kind();
  Seed("loop");
  return absl::OkStatus();
}

absl::Status Course::BeginRecording() {
  if (!signals_) signals_.emplace(SignalOptions{.announce = speaks()});
  if (!saver_) {
    ABSL_ASSIGN_OR_RETURN(dist::Group saving, world().Duplicate());
    saver_.emplace(std::move(saving), world_.device(), folder_, options_.keep);
  }
  if (std::exchange(rewound_, false)) {
    ABSL_RETURN_IF_ERROR(dist::RankZeroFirst(world(), [&] {
      return world().rank() == 0 ? folder_.RemoveAfter(position_.step) : absl::OkStatus();
    }));
  }
  ABSL_RETURN_IF_ERROR(logbook_.Open(position_.step, options_));
  saved_at_ = absl::Now();
  recording_ = true;
  return absl::OkStatus();
}

absl::StatusOr<StepReport> Course::Step(const Batch* batch) {
  ABSL_RETURN_IF_ERROR(recording_ ? EndStep() : BeginRecording());
  const int64_t first = position_.samples;
  const bool was_finished = finished();
  const Batches slices = [&](int64_t /*step*/, int64_t begin, int64_t end) {
    Batch slice;
    // Copies, since a layer may change its input in place.
    for (const auto& [name, all] : *batch) {
      slice[name] = all.slice(0, begin - first, end - first).clone();
    }
    return slice;
  };
  ABSL_ASSIGN_OR_RETURN(
      StepReport report,
      Learn(batch == nullptr
                ? Cut(training_.batches, position_.step + 1, first, NextBatch(options_, position_))
                : Cut(slices, position_.step + 1, first, CountSamples(*batch))));
  Seed("loop");
  const int64_t epoch = batch == nullptr ? training_.size : 0;
  if (epoch > 0) Log("epoch", static_cast<double>(position_.samples) / static_cast<double>(epoch));
  ABSL_RETURN_IF_ERROR(
      Call("AfterStep", false, [&](Callback& it) { return it.AfterStep(*job_, report); }));
  if (ValidationIsDue(epoch > 0 && first / epoch != position_.samples / epoch,
                      finished() && !was_finished)) {
    ABSL_ASSIGN_OR_RETURN(const Evaluation evaluation, Validate());
    report.valid_loss = evaluation.loss;
    report.valid_metrics = evaluation.metrics;
  }
  if (saving_ended_) {
    ABSL_RETURN_IF_ERROR(AwaitSave());
  }
  for (const auto& callback : options_.callbacks) {
    ABSL_RETURN_IF_ERROR(logbook_.WriteLine(position_.step));
    ABSL_RETURN_IF_ERROR(callback(report));
  }
  return report;
}

double Course::Vote() const {
  const bool first = world().rank() == 0;
  return StopVote(*signals_) +
         (first && absl::Now() - saved_at_ >= options_.save_interval ? kSaveVote : 0) +
         (first && saving_ > 0 && saver_->ended() ? kSavedVote : 0);
}

absl::StatusOr<StepReport> Course::Learn(const Feed& feed) {
  const absl::Time start = absl::Now();
  Learner& learner = trainee_->learner();
  learner.FollowFreezing();
  // The optimizer scales the gradients at no cost, but callbacks must see them as it would.
  const bool scale_later = learner.scales() && callbacks_.empty();
  const auto result =
      trainee_->pipeline()->Step(feed.count(), feed,
                                 {.seed = module::DeriveSeed(options_.seed, feed.step),
                                  .clip = options_.clip,
                                  .apply_scale = !scale_later,
                                  .tally = [&] { return Vote(); }});
  ABSL_RETURN_IF_ERROR(base::Within(absl::StrCat("step ", feed.step), result.status()));
  if (!std::isfinite(result->loss) || !std::isfinite(result->grad_norm)) {
    return absl::InternalError(absl::StrCat("step ", feed.step, " is not finite: its loss is ",
                                            result->loss, " and its gradient norm ",
                                            result->grad_norm, ", so it was not applied or saved"));
  }
  ABSL_RETURN_IF_ERROR(CheckMetricNames(result->metrics));
  saving_ended_ = result->tally >= kSavedVote;
  save_due_ = std::fmod(result->tally, kSavedVote) >= kSaveVote ||
              (options_.save_every > 0 && feed.step % options_.save_every == 0);
  if (signal_ == 0) signal_ = VotedSignal(std::fmod(result->tally, kSaveVote));
  ABSL_RETURN_IF_ERROR(saver_->AwaitCopy());

  StepReport report = {.step = feed.step,
                       .loss = result->loss,
                       .grad_norm = result->grad_norm,
                       .lr = RateFor(feed.samples).value_or(learner.rate()),
                       .weight = result->weight,
                       .metrics = result->metrics};
  metrics_ = report.metrics;
  metrics_.insert({{"loss", report.loss}, {"grad_norm", report.grad_norm}});
  ABSL_RETURN_IF_ERROR(
      Call("BeforeUpdate", false, [&](Callback& it) { return it.BeforeUpdate(*job_, report); }));
  {
    const base::TraceScope trace("update");
    const std::optional<double> rate = RateFor(feed.samples);
    // With nothing to learn from, momentum and weight decay would still move the weights.
    if (result->weight > 0) {
      ABSL_RETURN_IF_ERROR(learner.Update(scale_later ? result->scale : 1, rate));
      if (options_.ema_decay > 0) {
        UpdateAverages(trainee_->pipeline()->stack().parameters(), options_.ema_decay,
                       trainee_->states());
      }
    }
    report.lr = position_.lr = rate.value_or(learner.rate());
  }
  position_.step = feed.step;
  position_.samples += feed.samples;
  unsaved_ = true;
  validated_ = false;

  report.seconds = absl::ToDoubleSeconds(absl::Now() - start);
  metrics_.insert({{"lr", report.lr}, {"tokens", report.weight}, {"seconds", report.seconds}});
  if (options_.count_input_tokens) {
    report.input_tokens = options_.count_input_tokens(feed.first, position_.samples);
    metrics_["input_tokens"] = static_cast<double>(*report.input_tokens);
  }
  logbook_.BeginLine(metrics_);
  return report;
}

bool Course::ValidationIsDue(bool epoch_ended, bool run_ended) const {
  if (options_.valid_samples == 0) return false;
  return (options_.valid_every > 0 ? position_.step % options_.valid_every == 0 : epoch_ended) ||
         run_ended;
}

absl::StatusOr<Evaluation> Course::Evaluate(const Data& data) {
  return trainee_->Evaluate(Cut(data.batches, position_.step, 0, data.size));
}

absl::StatusOr<Evaluation> Course::Validate() {
  absl::StatusOr<Evaluation> evaluation =
      Evaluate({options_.valid_batches, options_.valid_samples});
  ABSL_RETURN_IF_ERROR(base::Within("validation", evaluation.status()));
  valid_loss_ = evaluation->loss;
  if (!valid_loss_ && speaks()) {
    std::cerr << "Warning: the validation data has no label that counts.\n";
  }
  const bool counts = !std::exchange(validated_, true);
  Metrics measured = evaluation->metrics;
  if (valid_loss_) measured["loss"] = *valid_loss_;
  for (const auto& [name, value] : measured) {
    const std::string full_name = absl::StrCat(kValidPrefix, name);
    metrics_[full_name] = value;
    // A validation before the first step is a baseline, which has no checkpoint.
    if (counts || position_.step == 0) Log(full_name, value);
  }
  if (!counts) return evaluation;
  unsaved_ = true;
  if (!revalidating_ || !metrics_.contains(options_.keep_best)) {
    ABSL_RETURN_IF_ERROR(Call("AfterValidation", true, [&](Callback& it) {
      return it.AfterValidation(*job_, *evaluation);
    }));
  }
  ABSL_RETURN_IF_ERROR(Judge());
  return evaluation;
}

absl::Status Course::Judge() {
  if (options_.keep_best.empty()) return absl::OkStatus();
  // Use rank 0's metrics, since some differ by rank: "seconds", and perhaps what the user's loop
  // has logged.
  ABSL_ASSIGN_OR_RETURN(const Metrics metrics, RankZeroMetrics(world(), metrics_));
  // A resume does not have the training metrics of the step that it resumes from.
  if (revalidating_ && !metrics.contains(options_.keep_best) &&
      !options_.keep_best.starts_with(kValidPrefix)) {
    return absl::OkStatus();
  }
  absl::Status judged = position_.best.Judge(options_, metrics, position_.step);
  if (position_.best.step == position_.step) save_due_ = true;
  if (judged.ok() || revalidating_) return judged;
  // Save with no best on record, so that a resume with a corrected `keep_best` counts this step.
  position_.best = {};
  ABSL_RETURN_IF_ERROR(Save());
  return base::UsageError(absl::StrCat(judged.message(), ". Step ", position_.step,
                                       " is saved, and the corrected run resumes from it"));
}

absl::Status Course::EndStep() {
  ABSL_RETURN_IF_ERROR(logbook_.EndStep(position_.step));
  if (!save_due_ || !unsaved_) return absl::OkStatus();
  if (saves_in_background_) return StartSaving(/*waited_for=*/false);
  ABSL_RETURN_IF_ERROR(Save());
  return logbook_.WriteLine(position_.step);  // What `AfterSave` has logged.
}

absl::Status Course::StartSaving(bool waited_for) {
  ABSL_RETURN_IF_ERROR(AwaitSave());
  if (position_.step == 0) return absl::OkStatus();
  const base::TraceScope trace("start saving");
  ABSL_RETURN_IF_ERROR(logbook_.WriteLine(position_.step));
  saved_at_ = absl::Now();
  unsaved_ = save_due_ = false;
  serialization::Value user_state = serialization::Value::Dict();
  if (world().rank() == 0) {
    ABSL_ASSIGN_OR_RETURN(user_state, SaveUserState(options_, callbacks_));
  }
  trainee_->learner().FollowFreezing();
  ABSL_ASSIGN_OR_RETURN(auto share, trainee_->learner().ShareToSave());
  trainee_->states().AppendShare(share.frozen);
  position_.has_extras = !callbacks_.empty() || !trainee_->states().empty();
  saving_ = position_.step;
  return saver_->Start(position_, std::move(share), std::move(user_state), waited_for);
}

absl::Status Course::AwaitSave() {
  saving_ended_ = false;
  if (saving_ == 0) return absl::OkStatus();
  const std::filesystem::path checkpoint = folder_.Checkpoint(std::exchange(saving_, 0));
  ABSL_RETURN_IF_ERROR(saver_->Wait());
  return Call("AfterSave", true, [&](Callback& it) { return it.AfterSave(*job_, checkpoint); });
}

absl::Status Course::Save() {
  if (!recording_) return absl::OkStatus();
  ABSL_RETURN_IF_ERROR(StartSaving(/*waited_for=*/true));
  return AwaitSave();
}

absl::Status Course::CompleteSaves() { return save_due_ && unsaved_ ? Save() : AwaitSave(); }

absl::Status Course::SaveForExport() {
  return unsaved_ && exported_step() == position_.step ? Save() : CompleteSaves();
}

absl::Status Course::Restore(const Position& position) {
  ABSL_RETURN_IF_ERROR(logbook_.EndRun(position_.step));
  logbook_.Close();
  position_ = position;
  ABSL_RETURN_IF_ERROR(position_.best.Follow(options_));
  recording_ = unsaved_ = save_due_ = false;
  rewound_ = validated_ = true;
  metrics_.clear();
  ABSL_RETURN_IF_ERROR(Build());
  return Call("OnStart", true, [&](Callback& it) { return it.OnStart(*job_); });
}

absl::Status Course::Finish() {
  const bool interrupted = signal_ != 0 && !finished();
  if (!interrupted && !validated_ && options_.valid_samples > 0) {
    ABSL_RETURN_IF_ERROR(Validate().status());
  }
  ABSL_RETURN_IF_ERROR(logbook_.EndRun(position_.step));
  ABSL_RETURN_IF_ERROR(unsaved_ ? Save() : AwaitSave());
  validated_ = true;
  if (!interrupted) {
    if (speaks()) PrintConclusion(options_, position_);
    if (const int64_t best = exported_step(); best != position_.step) {
      const auto nothing = [](const serialization::Value&) { return absl::OkStatus(); };
      ABSL_RETURN_IF_ERROR(
          base::Within(absl::StrCat("cannot read the best checkpoint. If it is damaged, delete ",
                                    folder_.Checkpoint(best).string(), " and run again"),
                       ReadPosition(world(), folder_, best, position_.settings).status()));
      const GeneratorGuard guard(world_.device());
      ABSL_RETURN_IF_ERROR(trainee_->Build(folder_.Checkpoint(best), nothing));
    }
    trainee_->AdoptAverages();
  }
  ABSL_RETURN_IF_ERROR(Call("OnEnd", true, [&](Callback& it) { return it.OnEnd(*job_); }));
  ABSL_RETURN_IF_ERROR(logbook_.WriteLine(position_.step));
  Close();
  return absl::OkStatus();
}

absl::Status Course::TakeInterruption() {
  const int signal = std::exchange(signal_, 0);
  if (signal == 0 || finished()) return absl::OkStatus();
  return base::StoppedBySignal(signal, absl::StrCat("stopped after step ", position_.step,
                                                    ", and saved in ", folder_.path().string()));
}

int64_t Course::exported_step() const {
  const bool best = !options_.keep_best.empty() && position_.best.step > 0;
  return best ? position_.best.step : position_.step;
}

void Course::Close() {
  // Whatever went wrong since, a checkpoint of an earlier step is worth finishing.
  if (saver_) saver_->Wait().IgnoreError();
  saving_ = 0;
  logbook_.WriteLine(position_.step).IgnoreError();
  logbook_.Close();
  signals_.reset();
  recording_ = false;
}

void Course::Log(const std::string& name, double value) {
  metrics_[name] = value;
  if (recording_ && !revalidating_) logbook_.Add(name, value);
}

void Course::Steer(const Command& command) {
  callbacks_.Note(command);
  CarryOut(command);
}

void Course::CarryOut(const Command& command) {
  switch (command.kind) {
    case Command::Kind::kLog:
      Log(command.name, command.value);
      return;
    case Command::Kind::kStop:
      position_.stopped_within = RunLength(options_);
      break;
    case Command::Kind::kSave:
      save_due_ = true;
      break;
    case Command::Kind::kScale:
      position_.lr_scale = command.value;
      rate_scaled_ = true;
      break;
    case Command::Kind::kTrainable:
      trainee_->SetTrainable(command.name, command.value != 0);
      break;
  }
  unsaved_ |= recording_;
}

absl::Status Course::Call(const char* event, bool patient,
                          absl::FunctionRef<absl::Status(Callback&)> call) {
  if (callbacks_.empty()) return absl::OkStatus();
  const GeneratorGuard guard(world_.device());
  Seed(event);
  return callbacks_.Call(event, patient, call, [&](const Command& it) { CarryOut(it); });
}

}  // namespace baton::loop::internal
