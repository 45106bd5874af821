// Evaluation mode for a graph that was exported in training mode, where every switch is a constant.
#ifndef BATON_EXPORTED_INTERNAL_MODES_H_
#define BATON_EXPORTED_INTERNAL_MODES_H_

#include <set>
#include <string>

#include "baton/exported/internal/graph.h"

namespace baton::exported::internal {

// What a program's graphs reveal about its training and evaluation modes.
struct Modes {
  bool trains = false;            // Some dropout is on, or some running statistics are updated.
  bool evaluates = false;         // Some dropout is off, or some statistics are frozen.
  bool batch_statistics = false;  // Samples of a batch affect each other's results.
  std::set<std::string> always_random;  // Operators that draw in evaluation mode too.
  // The modules that seem to use an `autograd.Function`.
  std::set<std::string> own_backward;
};

// Whether `node`, which must be an ATen operator, draws random numbers.
bool IsRandom(const Node& node);

// Makes evaluation turn off dropout, stochastic depth and batch statistics. The interpreter itself
// leaves out changes to buffers.
void AddEvaluationMode(Graph& graph, Modes& modes);

}  // namespace baton::exported::internal

#endif  // BATON_EXPORTED_INTERNAL_MODES_H_
