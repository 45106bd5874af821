#include "baton/loop/trainer.h"

#include <string>

#include "absl/numeric/int128.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "baton/base/errors.h"
#include "baton/loop/internal/stop_vote.h"
#include "baton/loop/modes.h"

namespace baton::loop::internal {
namespace {

constexpr std::array<Phase, 2> kPasses = {Phase::kTraining, Phase::kValidation};

const char* NameOf(Phase phase) { return phase == Phase::kTraining ? "train" : "valid"; }

std::string DataOf(Phase phase) {
  return phase == Phase::kTraining ? "the training data" : "the validation data";
}

absl::Status Check(const TrainerOptions& options) {
  if (options.epochs < 0 || options.inner_iterations < 1 || options.stop_every < 1) {
    return absl::InvalidArgumentError(
        "a trainer's epochs must be at least 0, and inner_iterations and stop_every at least 1");
  }
  const TrainerPosition& start = options.start;
  if (start.epochs < 0 || start.iterations < 0 || start.iterations >= options.inner_iterations) {
    return absl::InvalidArgumentError(absl::StrCat("cannot start after ", start.epochs,
                                                   " epochs and ", start.iterations, " of ",
                                                   options.inner_iterations, " inner iterations"));
  }
  return absl::OkStatus();
}

}  // namespace

Epochs::Epochs(Tracker& tracker, ErasedStep step, TrainerOptions options)
    : tracker_(tracker),
      step_(std::move(step)),
      options_(std::move(options)),
      position_(options_.start) {}

void Epochs::SetData(Phase phase, std::unique_ptr<Source> source) {
  PassOf(phase).replacement = std::move(source);
}

int64_t& Epochs::Done(Phase phase) {
  return phase == Phase::kTraining ? position_.training_batches : position_.validation_batches;
}

int64_t Epochs::ShareStart(Phase phase, int64_t iteration) {
  return static_cast<int64_t>(absl::int128(PassOf(phase).total) * iteration /
                              options_.inner_iterations);
}

void Epochs::SetPhase(Phase phase) {
  for (Metric* metric : options_.metrics) metric->set_phase(phase);
}

absl::Status Epochs::Run() {
  ABSL_RETURN_IF_ERROR(Check(options_));
  ABSL_RETURN_IF_ERROR(tracker_.Record(
      "trainer", {{"epochs", options_.epochs}, {"inner_iterations", options_.inner_iterations}}));
  signals_.emplace(options_.signals);
  absl::Status status = base::Catching([&] { return RunEpochs(); });
  if (!absl::IsCancelled(status)) signals_.reset();
  status.Update(tracker_.Write());
  return status;
}

absl::Status Epochs::RunEpochs() {
  while (position_.epochs < options_.epochs) {
    if (!in_epoch_) {
      ABSL_RETURN_IF_ERROR(StartEpoch());
    }
    ABSL_RETURN_IF_ERROR(RunIteration());
    if (position_.iterations + 1 < options_.inner_iterations) {
      ++position_.iterations;
    } else {
      ABSL_RETURN_IF_ERROR(EndEpoch());
    }
    ABSL_RETURN_IF_ERROR(StopIfAsked());
  }
  return absl::OkStatus();
}

absl::Status Epochs::StartEpoch() {
  // Counting a loader draws from the generator, so it must come before the callback seeds it.
  for (const Pass& pass : passes_) {
    if (pass.replacement) pass.replacement->Length();
  }
  if (options_.start_epoch) {
    ABSL_RETURN_IF_ERROR(options_.start_epoch(position_.epochs));
  }
  for (const Phase phase : kPasses) ABSL_RETURN_IF_ERROR(BeginPass(phase));
  for (const Phase phase : {Phase::kSampling, Phase::kValidation, Phase::kTraining}) {
    SetPhase(phase);
    for (Metric* metric : options_.metrics) metric->StartEpoch();
  }
  in_epoch_ = true;
  return absl::OkStatus();
}

absl::Status Epochs::BeginPass(Phase phase) {
  Pass& pass = PassOf(phase);
  if (pass.replacement) pass.source = std::move(pass.replacement);
  pass.total = pass.source ? pass.source->Length() : 0;
  if (pass.total < 0) return absl::InvalidArgumentError(DataOf(phase) + " has a negative length");
  // The position may be another rank's. Several ranks never stop within a share of validation.
  if (options_.reduce && phase == Phase::kValidation) {
    Done(phase) = ShareStart(phase, position_.iterations);
  }
  if (Done(phase) < ShareStart(phase, position_.iterations) ||
      Done(phase) > ShareStart(phase, position_.iterations + 1)) {
    return absl::FailedPreconditionError(absl::StrCat(
        "cannot resume after batch ", Done(phase), " in inner iteration ", position_.iterations + 1,
        " of ", options_.inner_iterations, ": ", DataOf(phase), " has ", pass.total,
        " batches; use the data and options of the stopped run, and set the data before `sample`"));
  }
  if (pass.source) pass.source->Begin();
  pass.fetched = 0;
  return absl::OkStatus();
}

// Ranks with different lengths would wait for each other's gradients until their deadline.
absl::Status Epochs::CheckLengths() {
  const auto own = static_cast<double>(PassOf(Phase::kTraining).total);
  std::array<double, 2> sums = {1, own};
  ABSL_RETURN_IF_ERROR(SumOverRanks(options_.reduce, absl::MakeSpan(sums)));
  double differing = own * sums[0] == sums[1] ? 0 : 1;
  ABSL_RETURN_IF_ERROR(SumOverRanks(options_.reduce, absl::MakeSpan(&differing, 1)));
  if (differing > 0) {
    return absl::FailedPreconditionError(
        absl::StrCat("the ranks must have equally many training batches, but this one has ", own,
                     " and their mean is ", sums[1] / sums[0]));
  }
  if (own == 0) return absl::FailedPreconditionError("the training data has no batches");
  return absl::OkStatus();
}

absl::Status Epochs::RunIteration() {
  const int64_t iteration = position_.iterations;
  const bool fresh = Done(Phase::kTraining) == ShareStart(Phase::kTraining, iteration) &&
                     Done(Phase::kValidation) == ShareStart(Phase::kValidation, iteration);
  if (fresh && options_.sample) {
    const ModeScope modes({.train = false, .optimize = false});
    const Namespace names(tracker_, "sample");
    SetPhase(Phase::kSampling);
    ABSL_RETURN_IF_ERROR(options_.sample());
    for (const Phase phase : kPasses) {
      if (iteration > 0) break;
      Pass& pass = PassOf(phase);
      if (pass.replacement) {
        ABSL_RETURN_IF_ERROR(BeginPass(phase));
      }
      if (pass.source) pass.total = pass.source->Length();
    }
  }
  if (iteration == 0 || !fresh) {
    ABSL_RETURN_IF_ERROR(CheckLengths());
  }
  for (const Phase phase : kPasses) ABSL_RETURN_IF_ERROR(RunShare(phase));
  return absl::OkStatus();
}

absl::Status Epochs::RunShare(Phase phase) {
  const int64_t first = Done(phase);
  const int64_t end = ShareStart(phase, position_.iterations + 1);
  if (first == end) return absl::OkStatus();
  const bool training = phase == Phase::kTraining;
  SetPhase(phase);
  Section section(tracker_, NameOf(phase), end - first);
  const ModeScope modes({.train = training, .optimize = training});
  const Namespace names(tracker_, NameOf(phase));
  while (Done(phase) < end) {
    ABSL_RETURN_IF_ERROR(RunBatch(phase));
    section.Progress(++Done(phase) - first);
    // The ranks' validation batches may differ in number, so no vote can follow each of them.
    if (training || !options_.reduce) {
      ABSL_RETURN_IF_ERROR(StopIfAsked());
    }
  }
  return section.Finish();
}

absl::Status Epochs::RunBatch(Phase phase) {
  Pass& pass = PassOf(phase);
  const BatchIndex index{.position = Done(phase), .total = pass.total};
  absl::Status status = base::Catching([&] {
    for (; pass.fetched <= index.position; ++pass.fetched) {
      if (!pass.source->Next()) {
        pass.source.reset();  // It must not be moved past its end.
        in_epoch_ = false;
        return absl::FailedPreconditionError(
            absl::StrCat("it ended after ", pass.fetched, " batches, short of its length"));
      }
    }
    return step_(*pass.source, index);
  });
  if (status.ok() || absl::IsCancelled(status)) return status;
  return base::Within(absl::StrCat("epoch ", position_.epochs + 1, ", batch ", index.position + 1,
                                   " of ", index.total, " of ", DataOf(phase)),
                      status);
}

absl::Status Epochs::EndEpoch() {
  in_epoch_ = false;
  for (const Phase phase : kPasses) {
    // LibTorch's loaders cannot begin again before they have reached their end.
    for (Pass& pass = PassOf(phase); pass.source && pass.source->Next();) {
      if (++pass.fetched <= pass.total) continue;  // Skipped by a resumed run.
      return absl::FailedPreconditionError(
          absl::StrCat(DataOf(phase), " has more batches than its length, ", pass.total));
    }
    const Namespace names(tracker_, NameOf(phase));
    SetPhase(phase);
    for (Metric* metric : options_.metrics) {
      ABSL_RETURN_IF_ERROR(metric->EndEpoch(tracker_, options_.reduce));
    }
  }
  position_ = {.epochs = position_.epochs + 1};
  tracker_.Add("epoch", static_cast<double>(position_.epochs));
  ABSL_RETURN_IF_ERROR(tracker_.Write());
  return options_.end_epoch ? options_.end_epoch(position_.epochs - 1) : absl::OkStatus();
}

absl::Status Epochs::StopIfAsked() {
  const int64_t done = position_.training_batches;
  if (done % options_.stop_every != 0 && done != PassOf(Phase::kTraining).total) {
    return absl::OkStatus();
  }
  return VoteToStop(*signals_, options_.reduce, tracker_.step());
}

}  // namespace baton::loop::internal
