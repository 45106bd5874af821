// Jinja's `x.name` and `x[key]`. Each falls back on the other, and gives an undefined value if that
// finds nothing either.
//
//   const Value role = GetAttribute(message, "role");
#ifndef BATON_LM_TEXT_JINJA_ACCESS_H_
#define BATON_LM_TEXT_JINJA_ACCESS_H_

#include <string_view>

#include "baton/lm/text/jinja/value.h"

namespace baton::lm::internal::jinja {

// Both functions throw `Error` if `object` is itself undefined.
Value GetAttribute(const Value& object, std::string_view name);
Value GetItem(const Value& object, const Value& key);

}  // namespace baton::lm::internal::jinja

#endif  // BATON_LM_TEXT_JINJA_ACCESS_H_
