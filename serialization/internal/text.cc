#include "baton/serialization/internal/text.h"

#include "absl/strings/str_cat.h"

namespace baton::serialization::internal {

std::string Quoted(std::string_view text, size_t max_length) {
  return absl::StrCat("'", Printable(text, max_length), "'");
}

}  // namespace baton::serialization::internal
