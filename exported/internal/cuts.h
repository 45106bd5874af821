// Cuts a program into layers at the Python model's own blocks.
//
// An exported graph is a flat list of nodes, which read and write numbered slots (graph.h). Each
// node records the Python module that ran it. Cutting keeps the nodes in order, and divides them
// into consecutive ranges, called segments, of which each becomes a layer.
//
// Where to cut. A layer list finds a parameter's layer by the longest layer name that begins the
// parameter's name. So that parameters keep their Python names, each layer is named after a module,
// called its unit: a numbered block such as "encoder.layer.3", or else the largest module that
// holds no block, such as "pooler". A node belongs to the block that it ran in, or to the unit of a
// tensor that it is the first to use, or, if it reuses a parameter, to the unit that it ran in. Any
// other node stays with the node before it. A new segment starts wherever the unit changes, and a
// unit that occurs again starts a layer "NAME@2".
//
// Who holds a tensor. A parameter is registered in the first layer of its unit, and any other layer
// that uses it has a tie. Other layers get plain copies of constants and of buffers that never
// change. A buffer that changes cannot be tied, so the layers that touch it are merged, by taking
// the module that holds them all as one unit, and the graph is cut again.
//
// How the layers run. A slot that one segment writes and a later one reads becomes a named value of
// the layer list, which passes it on as it does the user's inputs. A layer is a `Block` (block.h).
// It fills the slots from its own tensors and the values that it reads, and the interpreter
// (interpreter.h) runs its nodes one by one. Those call ATen's operators or Baton's kernels, so
// ordinary autograd provides the backward pass.
#ifndef BATON_EXPORTED_INTERNAL_CUTS_H_
#define BATON_EXPORTED_INTERNAL_CUTS_H_

#include <string>
#include <utility>
#include <vector>

#include "baton/exported/internal/model.h"

namespace baton::exported::internal {

// The nodes, tensors and named values of one layer.
struct Segment {
  // A parameter, buffer or constant that the layer holds.
  struct Held {
    int state;  // An index into `Model::state`.
    // The name that it is registered under, within the layer. Empty for a plain copy.
    std::string name;
    bool tied = false;  // Whether another layer's parameter takes its place.
  };

  std::string name;
  int begin = 0;  // The segment has the nodes in [begin, end).
  int end = 0;
  std::vector<Held> held = {};
  // The slots that it takes from the user or from earlier layers, and those that later layers take.
  std::vector<int> reads = {};
  std::vector<int> writes = {};
};

struct Cuts {
  std::vector<Segment> segments;
  std::vector<std::pair<std::string, std::string>> ties;
};

// Cuts `model` into layers, or with `whole` into one layer with an empty name. Tensors that no node
// uses are in no layer.
Cuts Cut(const Model& model, bool whole = false);

}  // namespace baton::exported::internal

#endif  // BATON_EXPORTED_INTERNAL_CUTS_H_
