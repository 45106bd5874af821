// The contents of a checkpoint: a tree of Python's plain values, inert objects and lazy tensors.
//
//   Value state = Value::Dict({{"step", 7}, {"betas", Value::Tuple({0.9, 0.999})}});
//   state.Set("weight", at::ones({2, 3}));
//   if (const Value* step = state.Find("step"); step && step->is_int()) Resume(step->as_int());
//   for (const FlatTensor& named : Flatten(state)) std::cout << named.name << named.tensor;
//
// Copies are cheap and independent: they share their contents until one is changed. Const methods
// are safe from many threads.
#ifndef BATON_SERIALIZATION_VALUE_H_
#define BATON_SERIALIZATION_VALUE_H_

#include <ATen/core/Tensor.h>

#include <concepts>
#include <cstdint>
#include <memory>
#include <optional>
#include <ostream>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "absl/functional/function_ref.h"
#include "baton/serialization/lazy_tensor.h"

namespace baton::serialization {

struct InertObject;

// One node of the tree, which holds a Python value of any `Kind`.
class Value {
 public:
  enum class Kind : uint8_t {
    kNone,
    kBool,
    kInt,     // NumPy's scalars are read as kBool, kInt and kFloat too.
    kBigInt,  // An integer beyond int64.
    kFloat,
    kString,
    kBytes,
    kGlobal,  // The name of a class, function or dtype, such as "torch.float32".
    kList,
    kTuple,  // Also torch.Size.
    kSet,
    kDict,    // In the order of insertion. Also OrderedDict, defaultdict and Counter.
    kTensor,  // Also a numeric NumPy array.
    kObject,
  };
  using Entry = std::pair<Value, Value>;

  // The constructors are implicit, so that a tree reads like its Python literal.
  // NOLINTBEGIN(google-explicit-constructor)
  Value() = default;  // None.
  template <std::same_as<bool> T>
  Value(T value) : kind_(Kind::kBool), data_(int64_t{value}) {}
  template <std::integral T>
    requires(!std::same_as<T, bool>)
  Value(T value) : kind_(Kind::kInt), data_(static_cast<int64_t>(value)) {
    if constexpr (std::unsigned_integral<T> && sizeof(T) == sizeof(int64_t)) WidenIfNegative();
  }
  Value(double value) : kind_(Kind::kFloat), data_(value) {}
  Value(std::string text) : Value(Kind::kString, std::move(text)) {}
  Value(std::string_view text) : Value(std::string(text)) {}
  Value(const char* text) : Value(std::string(text)) {}
  Value(LazyTensor tensor) : kind_(Kind::kTensor), data_(std::move(tensor)) {}
  Value(const at::Tensor& tensor);  // Not copied. An undefined tensor is None.
  // NOLINTEND(google-explicit-constructor)

  static Value Bytes(std::string bytes) { return {Kind::kBytes, std::move(bytes)}; }
  static Value Global(std::string name) { return {Kind::kGlobal, std::move(name)}; }
  // Makes an integer from little-endian two's complement. The result is a kInt if it fits.
  static Value BigInt(std::string bytes);
  static Value List(std::vector<Value> items = {});
  static Value Tuple(std::vector<Value> items = {});
  static Value SetOf(std::vector<Value> items = {});
  // Makes a dict. Its keys must differ, which is not checked.
  static Value Dict(std::vector<Entry> entries = {});
  static Value Object(InertObject object);
  // Makes a dict of the entries of `object`, whose type and state become the dict's `instance`.
  static Value DictSubclass(InertObject object);

  Kind kind() const { return kind_; }
  bool is_none() const { return kind_ == Kind::kNone; }
  bool is_bool() const { return kind_ == Kind::kBool; }
  bool is_int() const { return kind_ == Kind::kInt; }
  bool is_float() const { return kind_ == Kind::kFloat; }
  bool is_string() const { return kind_ == Kind::kString; }
  bool is_sequence() const { return kind_ == Kind::kList || kind_ == Kind::kTuple; }
  bool is_dict() const { return kind_ == Kind::kDict; }
  bool is_tensor() const { return kind_ == Kind::kTensor; }
  bool is_object() const { return kind_ == Kind::kObject; }

  // These accessors throw std::invalid_argument for a value of another kind, so check the kind of
  // anything that came from a file.
  bool as_bool() const;
  int64_t as_int() const;
  double as_float() const;               // Also accepts a kInt.
  const std::string& as_string() const;  // Also the bytes of a kBytes, kGlobal or kBigInt.
  const LazyTensor& tensor() const;
  const InertObject& object() const;

  // For a dict or tensor that has a class or attributes of its own in Python, returns an object
  // with that class and those attributes. Otherwise returns None. Examples are a Counter, a
  // state_dict with its `_metadata`, and a parameter `p` with a `p.scale`. The attributes are not
  // among the `Children`, and `==` ignores them.
  const Value& instance() const;

  // The items of a list, tuple or set. Empty for any other kind.
  std::span<const Value> items() const;
  // The entries of a dict. Empty for any other kind.
  std::span<const Entry> entries() const;
  // The number of items or entries.
  size_t size() const { return items().size() + entries().size(); }

  // Returns the values directly inside this one, under the keys that `Find` takes: a dict's
  // entries, items by their index, or an object's attributes, entries, items and then arguments. A
  // pickled nn.Module shows its parameters, buffers and submodules as attributes, as it does in
  // Python.
  std::vector<Entry> Children() const;

  // Returns the child under `key`, or null. The pointer is valid until this value is changed or
  // destroyed. A lookup in a dict takes constant time. A dot in a key is never a separator.
  const Value* Find(const Value& key) const;
  // Calls `Find` with each key in turn, as in `FindPath({"optimizer", "state", 0})`. Returns null
  // if any is missing.
  const Value* FindPath(const std::vector<Value>& path) const;

  // The four methods below throw std::invalid_argument unless this is a dict (for `Append`, a
  // list). `Set` replaces the value under `key`, or else adds an entry at the end.
  void Set(Value key, Value value);
  void Append(Value item);
  // Removes the entry of `key`, and returns its value if there was one. Takes linear time, so
  // remove many keys with `RemoveIf`.
  std::optional<Value> Remove(const Value& key);
  void RemoveIf(absl::FunctionRef<bool(const Value& key, const Value& value)> unwanted);

  // Returns a copy of the tree with each tensor replaced by the result of `replace`, which is
  // called in the order of the tree.
  Value MapTensors(absl::FunctionRef<Value(const LazyTensor&)> replace) const;

  // Returns text much like Python's repr, cut off with "..." near `max_length`. Control characters
  // are escaped.
  std::string ToString(size_t max_length = 1000) const;

  // Compares by kind and content. Tensors are equal only if they are copies of one LazyTensor.
  friend bool operator==(const Value& a, const Value& b);

 private:
  struct Table;

  Value(Kind kind, std::string text);
  Value(Kind kind, std::vector<Value> items);
  void WidenIfNegative();
  void Require(bool ok, std::string_view wanted) const;
  Table& MutableTable();

  Kind kind_ = Kind::kNone;
  std::variant<int64_t, double, LazyTensor, std::shared_ptr<const std::string>,
               std::shared_ptr<std::vector<Value>>, std::shared_ptr<Table>,
               std::shared_ptr<const InertObject>>
      data_;
};

// What a pickle says about an object. Nothing that it names is ever looked up or called.
struct InertObject {
  // The class or function, such as "argparse.Namespace". Where a pickle refers to a container from
  // inside it, the tree holds an empty object of type "<cycle>".
  std::string type;
  std::vector<Value> arguments;
  Value state;                        // Usually a dict of attributes.
  std::vector<Value> items;           // The items, for a subclass of list.
  std::vector<Value::Entry> entries;  // The entries, for a subclass of dict.
};

inline std::ostream& operator<<(std::ostream& out, const Value& value) {
  return out << value.ToString();
}

// Returns the name of a kind, such as "dict" or "tensor".
std::string_view ToString(Value::Kind kind);

// Returns `key` as a part of a dotted name: a string as it is, and anything else as Python prints
// it.
std::string KeyName(const Value& key);

struct FlatTensor {
  std::string name;         // The `KeyName`s of `path`, joined with dots.
  std::vector<Value> path;  // For `FindPath`.
  LazyTensor tensor;
};

// Returns every tensor and numeric NumPy array under `root`, in order, including those inside
// objects. A tensor that appears in two places is listed twice.
std::vector<FlatTensor> Flatten(const Value& root);

}  // namespace baton::serialization

#endif  // BATON_SERIALIZATION_VALUE_H_
