#include "baton/serialization/read/json.h"

#include <string>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "baton/base/errors.h"
#include "baton/serialization/internal/text.h"
#include "nlohmann/json.hpp"

namespace baton::serialization::internal {
namespace {

// Builds the value from the parser's events, so that limits apply before memory is spent.
class JsonEvents {
 public:
  explicit JsonEvents(Context& context) : context_(context) {}

  const absl::Status& status() const { return status_; }
  const Value& root() const { return stack_.front(); }

  // NOLINTBEGIN(readability-identifier-naming): the parser fixes these names.
  bool null() { return Add(Value()); }
  bool boolean(bool value) { return Add(value); }
  bool number_integer(int64_t value) { return Add(value); }
  bool number_unsigned(uint64_t value) { return Add(value); }
  bool number_float(double value, const std::string&) { return Add(value); }
  bool string(const std::string& text) { return Add(text); }
  bool key(const std::string& text) { return Add(text); }
  bool binary(const nlohmann::json::binary_t&) { return Add(Value()); }
  bool start_object(size_t) { return Start(); }
  bool start_array(size_t) { return Start(); }

  bool end_object() {
    std::vector<Value::Entry> entries;
    entries.reserve((stack_.size() - starts_.back()) / 2);
    for (size_t i = starts_.back(); i < stack_.size(); i += 2) {
      entries.emplace_back(std::move(stack_[i]), std::move(stack_[i + 1]));
    }
    return End(Value::Dict(std::move(entries)));
  }

  bool end_array() {
    const auto items = std::span(stack_).subspan(starts_.back());
    return End(Value::List({items.begin(), items.end()}));
  }

  bool parse_error(size_t, const std::string&, const std::exception& error) {
    status_ = absl::DataLossError(absl::StrCat("corrupt JSON: ", Printable(error.what())));
    return false;
  }
  // NOLINTEND(readability-identifier-naming)

 private:
  bool Add(Value value) {
    stack_.push_back(std::move(value));
    if (++context_.objects <= context_.options.max_objects) return true;
    status_ =
        absl::ResourceExhaustedError("the JSON holds more objects than the limit (max_objects)");
    return false;
  }

  bool Start() {
    starts_.push_back(stack_.size());
    if (std::ssize(starts_) <= context_.options.max_depth) return true;
    status_ =
        absl::ResourceExhaustedError("the JSON's nesting is deeper than the limit (max_depth)");
    return false;
  }

  bool End(Value container) {
    stack_.resize(starts_.back());
    starts_.pop_back();
    return Add(std::move(container));
  }

  Context& context_;
  absl::Status status_;
  std::vector<Value> stack_;
  std::vector<size_t> starts_;
};

}  // namespace

absl::StatusOr<Value> ReadJson(const Source& file, int64_t offset, int64_t length,
                               Context& context) {
  ABSL_RETURN_IF_ERROR(context.Hold(file, length));
  ABSL_ASSIGN_OR_RETURN(const std::string text, file.ReadString(offset, length));
  JsonEvents events(context);
  if (!nlohmann::json::sax_parse(text, &events)) return base::Within(file.name(), events.status());
  return events.root();
}

}  // namespace baton::serialization::internal
