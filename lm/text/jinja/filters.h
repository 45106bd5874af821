// Jinja's filters, as in `x | trim`.
//
//   const Value trimmed = FindFilter("trim")(value, arguments);
#ifndef BATON_LM_TEXT_JINJA_FILTERS_H_
#define BATON_LM_TEXT_JINJA_FILTERS_H_

#include <string_view>

#include "baton/lm/text/jinja/arguments.h"
#include "baton/lm/text/jinja/value.h"

namespace baton::lm::internal::jinja {

using Filter = Value (*)(const Value& value, const Arguments& arguments);

// Returns the filter called `name`. Refuses one that is not implemented.
Filter FindFilter(std::string_view name);

// Returns the filter called `name` if it works on a sequence, as `join` and `map` do, and otherwise
// null. `FindFilter` includes these filters.
Filter FindSequenceFilter(std::string_view name);

}  // namespace baton::lm::internal::jinja

#endif  // BATON_LM_TEXT_JINJA_FILTERS_H_
