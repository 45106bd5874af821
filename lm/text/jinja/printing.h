// Values as text, the way Python prints and formats them.
//
//   Str(Value::List({Value::None(), Value::Float(1)}));  // "[None, 1.0]"
#ifndef BATON_LM_TEXT_JINJA_PRINTING_H_
#define BATON_LM_TEXT_JINJA_PRINTING_H_

#include <string>
#include <string_view>

#include "baton/lm/text/jinja/arguments.h"
#include "baton/lm/text/jinja/value.h"

namespace baton::lm::internal::jinja {

// Python's `str` and `repr`. They refuse values, such as functions, that print as an address.
std::string Str(const Value& value);
std::string Repr(const Value& value);

// Python's `format % values`, for %s, %r, %d and %%.
std::string FormatPercent(std::string_view format, const Value& values);

// Python's `format.format(...)`, for {}, {0} and {name}.
std::string FormatBraces(std::string_view format, const Arguments& arguments);

}  // namespace baton::lm::internal::jinja

#endif  // BATON_LM_TEXT_JINJA_PRINTING_H_
