// The methods of Python's strings, lists and dicts, as Jinja's immutable sandbox shows them.
//
//   const std::optional<Value> strip = FindMethod(text, "strip");
#ifndef BATON_LM_TEXT_JINJA_METHODS_H_
#define BATON_LM_TEXT_JINJA_METHODS_H_

#include <optional>
#include <string_view>

#include "baton/lm/text/jinja/arguments.h"
#include "baton/lm/text/jinja/value.h"

namespace baton::lm::internal::jinja {

// Returns the method `name` bound to `self`, or nothing if Python has no such attribute. A method
// that would change `self` is an undefined value, and one that is not implemented refuses to be
// called.
std::optional<Value> FindMethod(const Value& self, std::string_view name);

// Calls `self.name(arguments)`, where `self` is a string.
Value CallStringMethod(const Value& self, std::string_view name, const Arguments& arguments);

// A dict's entries, as tuples of a key and a value.
Items Pairs(const Value& dict);

}  // namespace baton::lm::internal::jinja

#endif  // BATON_LM_TEXT_JINJA_METHODS_H_
