// The functions that every chat template can call: Jinja's own and those that transformers adds.
//
//   const std::optional<Value> range = FindGlobal("range", namespaces);
#ifndef BATON_LM_TEXT_JINJA_GLOBALS_H_
#define BATON_LM_TEXT_JINJA_GLOBALS_H_

#include <list>
#include <optional>
#include <string_view>

#include "baton/lm/text/jinja/value.h"

namespace baton::lm::internal::jinja {

// Returns the global function called `name`, if there is one. `namespaces` owns whatever
// `namespace()` makes, and must outlive the function and its results.
std::optional<Value> FindGlobal(std::string_view name, std::list<Entries>& namespaces);

}  // namespace baton::lm::internal::jinja

#endif  // BATON_LM_TEXT_JINJA_GLOBALS_H_
