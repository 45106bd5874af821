// The progress of a `for` loop, and the attributes of its `loop` variable.
//
//   Loop loop(items, /*keep=*/nullptr);
//   while (loop.Advance()) Use(loop.current(), loop.Attribute("last"));
//
// As in Jinja, an item is fetched and tested only when it is needed. This matters when the loop's
// condition reads a namespace that its body changes.
#ifndef BATON_LM_TEXT_JINJA_LOOP_H_
#define BATON_LM_TEXT_JINJA_LOOP_H_

#include <cstddef>
#include <functional>
#include <string_view>

#include "baton/lm/text/jinja/value.h"

namespace baton::lm::internal::jinja {

class Loop {
 public:
  // `keep` is the loop's condition, or null.
  Loop(const Value& items, std::function<bool(const Value&)> keep);

  // Moves to the next item, and returns whether there is one.
  bool Advance();
  Value current() const { return kept_[visited_ - 1]; }
  Value Attribute(std::string_view name);

 private:
  // Fetches items until `count` have passed the condition, and returns whether there are that many.
  bool Fetch(size_t count);

  Value source_;  // A generator, or a value that has items.
  std::function<bool(const Value&)> keep_;
  size_t fetched_ = 0;
  bool fetching_ = false;
  Items kept_;
  size_t visited_ = 0;
};

}  // namespace baton::lm::internal::jinja

#endif  // BATON_LM_TEXT_JINJA_LOOP_H_
