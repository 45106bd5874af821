// Checks each of a group's operations on the device of two ranks, and times large transfers. Rank 0
// prints one line of JSON, which names the backend that carried them.

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/stack.h>

#include <iostream>
#include <nlohmann/json.hpp>
#include <string>
#include <torch/csrc/distributed/c10d/Backend.hpp>

#include "absl/flags/flag.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "baton/base/command_line.h"
#include "baton/dist/main.h"

ABSL_FLAG(std::string, device, "cuda", "cuda or cpu.");
ABSL_FLAG(uint32_t, mib, 64, "The size of each tensor.");

namespace baton {
namespace {

absl::Status Expect(const at::Tensor& got, const at::Tensor& expected, std::string_view operation) {
  if (got.equal(expected)) return absl::OkStatus();
  return absl::DataLossError(absl::StrCat(operation, " gave wrong values"));
}

// `held[r]` is what rank r starts with.
absl::Status CheckValues(const dist::Group& group, const at::Tensor& held) {
  const at::Tensor own = held[group.rank()];
  at::Tensor got = own.clone();
  ABSL_RETURN_IF_ERROR(group.AllReduce(got));
  ABSL_RETURN_IF_ERROR(Expect(got, held.sum(0), "an all-reduce"));

  got = own.clone();
  ABSL_RETURN_IF_ERROR(group.Broadcast(got, 1));
  ABSL_RETURN_IF_ERROR(Expect(got, held[1], "a broadcast"));

  got = at::empty(held.sizes(), held.options());
  ABSL_RETURN_IF_ERROR(group.AllGather(got, own));
  ABSL_RETURN_IF_ERROR(Expect(got, held, "an all-gather"));

  for (const int from : {0, 1}) {
    got = own.clone();
    ABSL_RETURN_IF_ERROR(group.rank() == from ? group.Send(got, 1 - from)
                                              : group.Receive(got, from));
    ABSL_RETURN_IF_ERROR(Expect(got, held[from], "a send"));
  }

  // NCCL has no such type.
  const at::Tensor complex = held.to(at::kComplexFloat);
  got = at::empty(complex.sizes(), complex.options());
  ABSL_RETURN_IF_ERROR(group.AllGather(got, complex[group.rank()]));
  ABSL_RETURN_IF_ERROR(Expect(got, complex, "an all-gather of complex numbers"));
  got = complex[group.rank()].clone();
  ABSL_RETURN_IF_ERROR(group.rank() == 0 ? group.Send(got, 1) : group.Receive(got, 0));
  ABSL_RETURN_IF_ERROR(Expect(got, complex[0], "a send of complex numbers"));

  // Over NCCL the sum is still in flight when its group goes. Making the next group shuts that
  // down.
  for (int round = 0; round < 2; ++round) {
    got = own.clone();
    {
      ABSL_ASSIGN_OR_RETURN(const dist::Group brief, group.Duplicate());
      ABSL_RETURN_IF_ERROR(brief.AllReduce(got));
    }
    ABSL_RETURN_IF_ERROR(Expect(got, held.sum(0), "an all-reduce in a group that was dropped"));
  }
  return absl::OkStatus();
}

absl::StatusOr<double> GigabytesPerSecond(const dist::Group& group, const at::Tensor& tensor,
                                          absl::FunctionRef<absl::Status()> transfer) {
  constexpr int kRepeats = 5;
  ABSL_RETURN_IF_ERROR(group.Barrier());
  const absl::Time start = absl::Now();
  for (int i = 0; i < kRepeats; ++i) {
    ABSL_RETURN_IF_ERROR(transfer());
  }
  tensor[0].item();  // Waits for the device.
  ABSL_RETURN_IF_ERROR(group.Barrier());
  return 1e-9 * kRepeats * static_cast<double>(tensor.nbytes()) /
         absl::ToDoubleSeconds(absl::Now() - start);
}

absl::Status Check(const dist::World& world) {
  if (world.size() != 2) return base::UsageError("this needs two ranks");
  const dist::Group& group = world.group();
  const int64_t count = int64_t{absl::GetFlag(FLAGS_mib)} << 18;
  // Small whole numbers, whose sums are exact.
  const at::Tensor ramp = at::arange(count, world.device()).remainder(1009).to(at::kFloat);
  ABSL_RETURN_IF_ERROR(CheckValues(group, at::stack({ramp, 2 * ramp + 1})));

  ABSL_ASSIGN_OR_RETURN(const double send, GigabytesPerSecond(group, ramp, [&] {
                          return group.rank() == 0 ? group.Send(ramp, 1) : group.Receive(ramp, 0);
                        }));
  ABSL_ASSIGN_OR_RETURN(const double all_reduce,
                        GigabytesPerSecond(group, ramp, [&] { return group.AllReduce(ramp); }));
  ABSL_ASSIGN_OR_RETURN(const auto backend, group.backend(world.device()));
  const nlohmann::json result = {{"backend", backend->getBackendName()},
                                 {"send_gb_per_second", send},
                                 {"all_reduce_gb_per_second", all_reduce}};
  if (world.rank() == 0) std::cout << result.dump() + "\n" << std::flush;
  return absl::OkStatus();
}

}  // namespace
}  // namespace baton

int main(int argc, char** argv) {
  namespace base = baton::base;
  base::ParseCommandLine(argc, argv, "Checks and times transfers between two ranks.");
  const std::string device = absl::GetFlag(FLAGS_device);
  if ((device != "cuda" && device != "cpu") || absl::GetFlag(FLAGS_mib) == 0) {
    return base::Report("collectives",
                        base::UsageError("--device must be cuda or cpu, and --mib positive"));
  }
  return baton::dist::Main(argc, argv, 2, {.device = device == "cpu" ? c10::kCPU : c10::kCUDA},
                           baton::Check);
}
