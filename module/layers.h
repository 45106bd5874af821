// A model as a list of named layer factories, so that a rank builds only the layers that it holds.
//
//   module::Layers layers;
//   layers.Add("embed", [] { return torch::nn::Embedding(256, 64); });
//   layers.Add("h.0", [] { return Block(64); }, {.reads = {"mask"}});
//   layers.Add("head", [] { return torch::nn::Linear(64, 256); });
//   layers.Tie("embed.weight", "head.weight");
//
// `Stack::Create` makes the modules. Mistakes in the list are reported there, or by `Validate`.
#ifndef BATON_MODULE_LAYERS_H_
#define BATON_MODULE_LAYERS_H_

#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "baton/module/internal/erased_module.h"
#include "baton/module/internal/tensor_split.h"
#include "baton/module/values.h"

namespace baton::module {

// The named values (`Values::named`) that a layer or function reads and writes.
struct LayerOptions {
  // Named values that are passed to `forward` right after the positional ones, in this order.
  std::vector<std::string> reads;
  // Names for the last outputs of `forward`, in this order.
  std::vector<std::string> writes;
  // The names in `reads` that may be absent. A layer then gets an undefined tensor, and a function
  // finds no value of that name.
  std::vector<std::string> optional = {};
};

class Layers {
 public:
  // Appends a layer. `factory` returns a new module each time, as a holder or a shared pointer. Its
  // `forward` takes up to 8 tensors, and returns a tensor, or a tuple or vector of them.
  //
  // A parameter's full name is the layer's, a dot and its own. An empty `name` adds no prefix.
  template <typename Factory>
  Layers& Add(std::string name, Factory factory, LayerOptions options = {}) {
    Entry entry;
    entry.name = std::move(name);
    entry.options = std::move(options);
    entry.factory = [factory = std::move(factory)] { return internal::Erase(factory()); };
    return Append(std::move(entry));
  }

  // Appends a plain function, which sees every positional value and the named ones that it reads.
  // The forward pass throws if it sets a name that is not in its `writes`, or leaves one of those
  // unset. A function is not counted as a layer: it stays with the layer before it, or else with
  // the first.
  Layers& AddFunction(std::string name, std::function<void(Values&)> function,
                      LayerOptions options = {});

  // Marks that a pipeline stage should begin with the next layer. A mark that has no layer on one
  // side, or that repeats another, is ignored.
  Layers& Split();

  // Ties two parameters, given by full name, into one, with the name and initial value of `first`.
  // Ties chain: after `Tie(a, b)`, `Tie(b, c)` makes all three one parameter, named `a`.
  Layers& Tie(std::string first, std::string second);

  // Keeps the named value for the loss. Otherwise a written value is dropped after its last reader,
  // if it has one.
  Layers& Keep(std::string name);

  // Makes the factories of the layers added so far call `adapt` on each module that they make.
  // `adapt` may add, freeze or convert parameters, so a model can be changed without its own code
  // knowing.
  Layers& Adapt(
      const std::function<void(const std::string& layer, torch::nn::Module& module)>& adapt);

  // Returns InvalidArgument if there is no layer, two entries share a name, a function is null, an
  // `optional` name is not in `reads`, an entry writes a name other than `kAuxiliaryLoss` twice, or
  // a tied parameter's name begins with no layer's.
  absl::Status Validate() const;

  // The number of layers, which does not count functions.
  int size() const { return static_cast<int>(modules_.size()); }
  const std::string& name(int layer) const { return entries_.at(modules_.at(layer)).name; }

  // The index of the first layer after each `Split`.
  const std::vector<int>& splits() const { return splits_; }

  // For each tied parameter, all of its names. The first is the name that a `Stack` gives it.
  const std::vector<std::vector<std::string>>& ties() const { return ties_; }

  // Returns the layer whose name is the longest dotted prefix of the full name `parameter`, or -1.
  int LayerOf(std::string_view parameter) const;

  // Whether a layer or function before `layer` writes the named value. A `layer` of `size()` stands
  // for the loss.
  bool WrittenBefore(int layer, const std::string& name) const;
  // Whether the named value is still needed at the start of `layer`, by it, a later layer or the
  // loss. A `layer` of `size()` stands for the loss.
  bool NeededAt(int layer, const std::string& name) const;

  // Says how the layers are split over tensor ranks. This is for Baton's own models, and no part of
  // the API. A list that cannot be split has a null `split`.
  Layers& SetTensorSplit(internal::TensorSplit split) {
    tensor_split_ = std::move(split);
    return *this;
  }
  const internal::TensorSplit& tensor_split() const { return tensor_split_; }

 private:
  friend class Stack;

  struct Entry {
    std::string name;
    LayerOptions options;
    // Exactly one is set.
    std::function<internal::ErasedModule()> factory;
    std::function<void(Values&)> function;
  };

  // The entries that read and that write a named value, in order.
  struct Uses {
    std::vector<int> reads;
    std::vector<int> writes;
    bool kept = false;
  };

  Layers& Append(Entry entry);
  // The first entry that runs as part of `layer`.
  int FirstEntry(int layer) const;

  std::vector<Entry> entries_;
  std::vector<int> modules_;  // For each layer, its entry.
  std::vector<int> splits_;
  std::vector<std::vector<std::string>> ties_;
  bool split_next_ = false;
  std::map<std::string, Uses> uses_;
  std::map<std::string, int, std::less<>> layer_by_name_;
  internal::TensorSplit tensor_split_;
};

}  // namespace baton::module

#endif  // BATON_MODULE_LAYERS_H_
