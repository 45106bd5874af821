#include "baton/lm/text/jinja/loop.h"

#include <cstdint>
#include <limits>
#include <optional>
#include <utility>

#include "baton/lm/text/jinja/arguments.h"
#include "baton/lm/text/jinja/budget.h"
#include "baton/lm/text/jinja/error.h"

namespace baton::lm::internal::jinja {

Loop::Loop(const Value& items, std::function<bool(const Value&)> keep)
    : source_(items.is(Kind::kGenerator) || items.has_items() ? items
                                                              : Value::List(items.Iterate())),
      keep_(std::move(keep)) {}

bool Loop::Fetch(size_t count) {
  if (kept_.size() >= count) return true;
  if (std::exchange(fetching_, true)) Fail("a loop's condition looks ahead in that loop");
  while (kept_.size() < count) {
    Budget::Spend(1);
    std::optional<Value> item;
    if (source_.is(Kind::kGenerator)) {
      item = source_.Next();
    } else if (fetched_ < source_.items().size()) {
      item = source_.items()[fetched_++];
    }
    if (!item) break;
    if (!keep_ || keep_(*item)) kept_.push_back(*std::move(item));
  }
  fetching_ = false;
  return kept_.size() >= count;
}

bool Loop::Advance() {
  if (!Fetch(visited_ + 1)) return false;
  ++visited_;
  return true;
}

Value Loop::Attribute(std::string_view name) {
  const auto index = static_cast<int64_t>(visited_);
  if (name == "index") return Value::Int(index);
  if (name == "index0") return Value::Int(index - 1);
  if (name == "first") return Value::Bool(index == 1);
  if (name == "last") return Value::Bool(!Fetch(visited_ + 1));
  if (name == "previtem" && index > 1) return kept_[visited_ - 2];
  if (name == "nextitem" && Fetch(visited_ + 1)) return kept_[visited_];
  if (name == "depth") return Value::Int(1);
  if (name == "depth0") return Value::Int(0);
  if (name == "length" || name == "revindex" || name == "revindex0") {
    Fetch(std::numeric_limits<size_t>::max());
    const int64_t length = std::ssize(kept_);
    return Value::Int(name == "length" ? length : length - index + (name == "revindex" ? 1 : 0));
  }
  if (name == "cycle" || name == "changed") Refuse("'loop.", name, "'");
  return Value::Undefined(absl::StrCat("the loop has no '", name, "'"));
}

}  // namespace baton::lm::internal::jinja
