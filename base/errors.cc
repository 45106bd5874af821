#include "baton/base/errors.h"

#include <new>

#include "absl/strings/cord.h"
#include "absl/strings/str_cat.h"

namespace baton::base {

absl::Status Within(std::string_view context, const absl::Status& status) {
  if (status.ok()) return status;
  absl::Status wider(status.code(), absl::StrCat(context, ": ", status.message()));
  status.ForEachPayload(
      [&](std::string_view type, const absl::Cord& payload) { wider.SetPayload(type, payload); });
  return wider;
}

absl::Status FromException(const std::exception& exception) {
  if (dynamic_cast<const std::bad_alloc*>(&exception) != nullptr) {
    return absl::ResourceExhaustedError("out of memory");
  }
  const std::string_view message = exception.what();
  return absl::InternalError(message.substr(0, message.find("\nException raised from ")));
}

}  // namespace baton::base
