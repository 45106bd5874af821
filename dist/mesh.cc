#include "baton/dist/mesh.h"

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "baton/dist/coordination.h"

namespace baton::dist {
namespace {

std::string Describe(int pipeline, int tensor) {
  return absl::StrCat("a pipeline of ", pipeline,
                      tensor == 1 ? "" : absl::StrCat(" by ", tensor, " tensor ranks"));
}

int NearestDivisor(int total, int64_t wanted) {
  int nearest = 1;
  for (int divisor = 2; divisor <= total; ++divisor) {
    if (total % divisor == 0 && divisor - wanted < wanted - nearest) nearest = divisor;
  }
  return nearest;
}

}  // namespace

absl::StatusOr<Mesh> Mesh::CreateWithTensorRanks(const World& world, int pipeline, int tensor) {
  ABSL_RETURN_IF_ERROR(
      CheckAgreement(world.group(), {{"the pipeline", absl::StrCat(pipeline)},
                                     {"the count of tensor ranks", absl::StrCat(tensor)}}));
  if (pipeline < 1 || tensor < 1 || world.size() % (int64_t{pipeline} * tensor) != 0) {
    const int peers = NearestDivisor(world.size(), tensor);
    return absl::InvalidArgumentError(
        absl::StrCat(Describe(pipeline, tensor), " does not divide ", world.size(),
                     " ranks; the nearest that does is ",
                     Describe(NearestDivisor(world.size() / peers, pipeline), peers)));
  }
  const int replicas = world.size() / pipeline / tensor;
  const auto axis = [&](int size, int stride) {
    const int first = world.rank() - world.rank() / stride % size * stride;
    std::vector<int> members(size);
    for (int i = 0; i < size; ++i) members[i] = first + i * stride;
    return world.group().Subgroup(members);
  };
  ABSL_ASSIGN_OR_RETURN(Group along, axis(pipeline, replicas * tensor));
  ABSL_ASSIGN_OR_RETURN(Group across, axis(replicas, tensor));
  ABSL_ASSIGN_OR_RETURN(Group within, axis(tensor, 1));
  return Mesh(world, std::move(along), std::move(across), std::move(within));
}

}  // namespace baton::dist
