// Text that came from a file, made safe to show.
#ifndef BATON_SERIALIZATION_INTERNAL_TEXT_H_
#define BATON_SERIALIZATION_INTERNAL_TEXT_H_

#include <cstddef>
#include <string>
#include <string_view>

#include "baton/base/text.h"

namespace baton::serialization::internal {

using base::internal::IsUtf8;
using base::internal::Printable;

// `Printable`, in single quotes.
std::string Quoted(std::string_view text, size_t max_length = 200);

}  // namespace baton::serialization::internal

#endif  // BATON_SERIALIZATION_INTERNAL_TEXT_H_
