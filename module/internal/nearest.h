// Suggesting the name that was probably meant, for error messages.
#ifndef BATON_MODULE_INTERNAL_NEAREST_H_
#define BATON_MODULE_INTERNAL_NEAREST_H_

#include <string>
#include <string_view>
#include <vector>

namespace baton::module::internal {

// Returns "; the nearest is 'NAME'", by edit distance, or "" if there are no `names`.
std::string SuggestNearest(std::string_view wanted, const std::vector<std::string>& names);

}  // namespace baton::module::internal

#endif  // BATON_MODULE_INTERNAL_NEAREST_H_
