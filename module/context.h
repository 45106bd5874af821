// What model code can ask about the pass that it runs in.
//
//   if (!module::IsRecomputing() && !module::IsProfiling()) tokens_seen_ += x.numel();
//
// Each answer belongs to the calling thread, and holds while the matching scope lives. Scopes nest.
// Inside a profiling or stage scope a backward pass runs on the calling thread, on any device, so
// that its hooks and recomputations get the same answers.
#ifndef BATON_MODULE_CONTEXT_H_
#define BATON_MODULE_CONTEXT_H_

#include <optional>

#include "baton/module/internal/backward_on_this_thread.h"

namespace baton::module {

// Whether this pass repeats an earlier one, to get back what it saved for backward.
bool IsRecomputing();

// Whether this pass only measures the model, and is no part of training.
bool IsProfiling();

// Returns the pipeline stage that is running, or nullopt outside one.
std::optional<int> PipelineStage();

// Makes `IsRecomputing` true while it lives.
class RecomputingScope {
 public:
  RecomputingScope();
  RecomputingScope(const RecomputingScope&) = delete;
  RecomputingScope& operator=(const RecomputingScope&) = delete;
  ~RecomputingScope();

 private:
  bool before_;
};

// Makes `IsProfiling` true while it lives.
class ProfilingScope {
 public:
  ProfilingScope();
  ProfilingScope(const ProfilingScope&) = delete;
  ProfilingScope& operator=(const ProfilingScope&) = delete;
  ~ProfilingScope();

 private:
  bool before_;
  internal::BackwardOnThisThread on_this_thread_;
};

// Makes `PipelineStage` return `stage` while it lives.
class StageScope {
 public:
  explicit StageScope(std::optional<int> stage);
  StageScope(const StageScope&) = delete;
  StageScope& operator=(const StageScope&) = delete;
  ~StageScope();

 private:
  std::optional<int> before_;
  internal::BackwardOnThisThread on_this_thread_;
};

}  // namespace baton::module

#endif  // BATON_MODULE_CONTEXT_H_
