// Runs a pickle of protocol 0 to 5 into an inert graph. A class is only a name and a call is only a
// record of its arguments: nothing is imported or run. Needs no LibTorch.
//
//   ABSL_ASSIGN_OR_RETURN(const pickle::Graph graph, pickle::Parse(bytes, /*max_objects=*/1000));
//   for (pickle::Ref item : graph.items(graph.root())) std::cout << graph.text(item);
//
// The graph may be cyclic and of any depth, so whoever walks it sets limits. `Machine` in pickle.cc
// describes how it is built.
#ifndef BATON_SERIALIZATION_PICKLE_PICKLE_H_
#define BATON_SERIALIZATION_PICKLE_PICKLE_H_

#include <bit>
#include <cstdint>
#include <deque>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "baton/serialization/pickle/array.h"

namespace baton::serialization::pickle {

// The index of an object in a graph.
using Ref = uint32_t;
inline constexpr Ref kNoneRef = 0;

enum class Type : uint8_t {
  kNone,
  kBool,
  kInt,
  kFloat,
  kBigInt,     // Its text is little-endian two's complement.
  kString,     // UTF-8, unchecked.
  kOldString,  // Python 2's str, which may be text or bytes.
  kBytes,
  kGlobal,  // Its text is "module.name".
  kTuple,
  kFrozenSet,
  kPersistent,  // Its one item is the id.
  kList,
  kSet,
  kDict,
  kCall,  // An object made by REDUCE, NEWOBJ, INST or OBJ.
};

// Every accessor takes any Ref of the graph, and gives zero or empty for one of another type.
class Graph {
 public:
  Graph() = default;
  Graph(Graph&&) noexcept = default;
  Graph& operator=(Graph&&) noexcept = default;

  Ref root() const { return root_; }
  size_t size() const { return nodes_.size(); }
  // How many bytes of the input the pickle took.
  size_t length() const { return length_; }

  Type type(Ref ref) const { return nodes_[ref].type; }
  int64_t integer(Ref ref) const {
    return Is(ref, Type::kBool, Type::kInt) ? nodes_[ref].number : 0;
  }
  double real(Ref ref) const {
    return type(ref) == Type::kFloat ? std::bit_cast<double>(nodes_[ref].number) : 0;
  }
  std::string_view text(Ref ref) const {
    if (!Is(ref, Type::kBigInt, Type::kGlobal)) return {};
    return {nodes_[ref].text, nodes_[ref].size};
  }
  std::span<const Ref> items(Ref ref) const {
    if (!Is(ref, Type::kTuple, Type::kPersistent)) return contents(ref).items;
    return links_.span().subspan(nodes_[ref].number, nodes_[ref].size);
  }
  // The entries of a dict or an object, as keys and values in alternation.
  std::span<const Ref> entries(Ref ref) const { return contents(ref).entries; }

  // The parts of a `kCall`. Its arguments are a tuple, which ends with a dict if there are keyword
  // arguments. Its state is what BUILD gave it.
  Ref callable(Ref ref) const {
    return type(ref) == Type::kCall ? nodes_[ref].call.callable : kNoneRef;
  }
  Ref arguments(Ref ref) const {
    return type(ref) == Type::kCall ? nodes_[ref].call.arguments : kNoneRef;
  }
  Ref state(Ref ref) const { return contents(ref).state; }

  // Whether the pickle refers to the object again after making it. What is inside a shared object
  // does not count as shared for that alone.
  bool shared(Ref ref) const { return nodes_[ref].shared; }

 private:
  friend class Machine;

  struct Call {
    Ref callable;
    Ref arguments;
  };

  struct Node {
    Type type;
    bool shared;
    uint32_t size;  // The length of a text or tuple. From `kList` on, an index into `contents_`.
    union {
      int64_t number;  // A number's value, or where a tuple's items start in `links_`.
      const char* text;
      Call call;
    };
  };

  // What opcodes add to an object after it is made. Most calls never get any.
  struct Contents {
    Ref state = kNoneRef;
    std::vector<Ref> items;
    std::vector<Ref> entries;
  };

  const Contents& contents(Ref ref) const {
    return contents_[Is(ref, Type::kList, Type::kCall) ? nodes_[ref].size : 0];
  }

  bool Is(Ref ref, Type first, Type last) const { return type(ref) >= first && type(ref) <= last; }

  Array<Node> nodes_;
  Array<Ref> links_;
  std::vector<Contents> contents_;  // The first stays empty.
  std::deque<std::string> decoded_;
  Ref root_ = kNoneRef;
  size_t length_ = 0;
};

// Parses the pickle at the start of `bytes`, which must outlive the graph. Returns OutOfRange if
// they end too early, ResourceExhausted past `max_objects`, and DataLoss for any other fault.
absl::StatusOr<Graph> Parse(std::string_view bytes, int64_t max_objects);

}  // namespace baton::serialization::pickle

#endif  // BATON_SERIALIZATION_PICKLE_PICKLE_H_
