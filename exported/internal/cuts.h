// Cuts a program into layers at the Python model's own blocks.
//
// A layer list finds a parameter's layer by the longest name that begins the parameter's. So that
// parameters keep their Python names, each layer is named after a module, called its unit: a
// numbered block such as "encoder.layer.3", or else the largest module that holds no block, such as
// "pooler". A node belongs to the block that it ran in, or to the unit of a tensor that it is the
// first to use, or else stays with the node before it. A unit that comes round again starts a layer
// "NAME@2".
//
// A parameter stands in the first layer of its unit, and any other layer that uses it has a tie. A
// buffer that changes cannot be tied, so the layers that touch it are merged, by taking the module
// that holds them all as one unit.
#ifndef BATON_EXPORTED_INTERNAL_CUTS_H_
#define BATON_EXPORTED_INTERNAL_CUTS_H_

#include <string>
#include <utility>
#include <vector>

#include "baton/exported/internal/model.h"

namespace baton::exported::internal {

struct Segment {
  struct Held {
    int state;  // In the model's.
    // The name that it is registered under, within the layer. Empty for a plain copy.
    std::string name;
    bool tied = false;  // Whether another layer's takes its place.
  };

  std::string name;
  int begin = 0;  // Its nodes.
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

// With `whole`, into one layer with an empty name. Tensors that no node uses are in no layer.
Cuts Cut(const Model& model, bool whole = false);

}  // namespace baton::exported::internal

#endif  // BATON_EXPORTED_INTERNAL_CUTS_H_
