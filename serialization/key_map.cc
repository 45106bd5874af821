#include "baton/serialization/key_map.h"

#include <memory>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "baton/base/errors.h"
#include "baton/serialization/write/transform.h"

namespace baton::serialization {

absl::StatusOr<Value> MapKeys(const Value& state, const KeyMap& keys) {
  return base::Catching([&]() -> absl::StatusOr<Value> {
    const auto transform = std::make_shared<const KeyMap::Transform>(keys.on_save);
    Value mapped = Value::Dict();
    for (const FlatTensor& named : Flatten(state)) {
      const std::string key = keys.key ? keys.key(named.name) : named.name;
      if (keys.key && key.empty()) continue;
      ABSL_ASSIGN_OR_RETURN(LazyTensor tensor,
                            internal::Transformed(named.tensor, named.name, transform));
      const Value* earlier = mapped.Find(key);
      if (earlier == nullptr) {
        mapped.Set(key, std::move(tensor));
      } else if (earlier->tensor().shape() != tensor.shape()) {
        return absl::InvalidArgumentError(absl::StrCat(
            named.name, " gets the key ", key, ", which a tensor of another shape already has"));
      }
    }
    return mapped;
  });
}

}  // namespace baton::serialization
