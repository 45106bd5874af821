#include "baton/module/context.h"

#include <utility>

namespace baton::module {
namespace {

thread_local bool recomputing = false;
thread_local bool profiling = false;
thread_local std::optional<int> current_stage;

}  // namespace

bool IsRecomputing() { return recomputing; }
bool IsProfiling() { return profiling; }
std::optional<int> PipelineStage() { return current_stage; }

RecomputingScope::RecomputingScope() : before_(std::exchange(recomputing, true)) {}
RecomputingScope::~RecomputingScope() { recomputing = before_; }

ProfilingScope::ProfilingScope() : before_(std::exchange(profiling, true)) {}
ProfilingScope::~ProfilingScope() { profiling = before_; }

StageScope::StageScope(std::optional<int> stage) : before_(std::exchange(current_stage, stage)) {}
StageScope::~StageScope() { current_stage = before_; }

}  // namespace baton::module
