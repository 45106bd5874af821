// Jinja's tests, as in `x is defined`.
//
//   const bool passed = FindTest("string")(value, arguments);
#ifndef BATON_LM_TEXT_JINJA_TESTS_H_
#define BATON_LM_TEXT_JINJA_TESTS_H_

#include <string_view>

#include "baton/lm/text/jinja/arguments.h"
#include "baton/lm/text/jinja/value.h"

namespace baton::lm::internal::jinja {

using Test = bool (*)(const Value& value, const Arguments& arguments);

// Returns the test called `name`. Refuses one that is not implemented.
Test FindTest(std::string_view name);

}  // namespace baton::lm::internal::jinja

#endif  // BATON_LM_TEXT_JINJA_TESTS_H_
