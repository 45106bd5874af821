// Turns a graph in the export schema's JSON into a `Graph` that can run.
#ifndef BATON_EXPORTED_INTERNAL_GRAPH_READER_H_
#define BATON_EXPORTED_INTERNAL_GRAPH_READER_H_

#include <cstdint>
#include <map>
#include <set>
#include <string>

#include "baton/exported/internal/graph.h"
#include "baton/exported/internal/modes.h"
#include "baton/serialization/value.h"

namespace baton::exported::internal {

inline constexpr int64_t kMostNodes = 200'000;  // Over all subgraphs.
inline constexpr int kMostNesting = 16;
inline constexpr size_t kLongestName = 1000;

// Accessors for the JSON. They throw if it is not what the schema says.
const serialization::Value& At(const serialization::Value& object, const char* key);
// The one entry of an object that stands for a union.
const serialization::Value::Entry& Choice(const serialization::Value& object);
const std::string& Name(const serialization::Value& text);

class GraphReader {
 public:
  // An input that `same_as` names shares the slot of that earlier input. `Graph::inputs` has one
  // slot for each of the JSON's inputs. Throws if the JSON is malformed or exceeds a limit.
  Graph Read(const serialization::Value& json,
             const std::map<std::string, std::string>& same_as = {});

  // Maps each operator that cannot be run, as its name and the reason, to the modules that use it.
  // If there are any, the graph is incomplete.
  const std::map<std::string, std::set<std::string>>& refused() const { return refused_; }
  const Modes& modes() const { return modes_; }

 private:
  class Scope;

  int64_t nodes_ = 0;
  int depth_ = 0;
  std::map<std::string, std::set<std::string>> refused_;
  Modes modes_;
};

}  // namespace baton::exported::internal

#endif  // BATON_EXPORTED_INTERNAL_GRAPH_READER_H_
