#include "baton/partition/validator.h"

#include "absl/status/status.h"
#include "baton/partition/internal/graph.h"

namespace baton::partition {

absl::Status Validate(const Schedule& schedule) {
  return internal::Graph::Create(schedule).status();
}

}  // namespace baton::partition
