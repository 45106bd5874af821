// `DeviceReads` watches operators through the profiler's hook, which every device has.
#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>
#include <ATen/record_function.h>

#include <algorithm>
#include <array>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_join.h"
#include "baton/tools/testing/device.h"

namespace baton::testing {
namespace {

struct Log {
  std::mutex mutex;
  std::vector<std::string> reads;
  int64_t blocking_uploads = 0;
};

Log& TheLog() {
  static auto* log = new Log;
  return *log;
}

bool OnDevice(const c10::IValue& value) {
  return value.isTensor() && value.toTensor().defined() &&
         value.toTensor().device().type() == Accelerator().type();
}

bool IsMask(const c10::IValue& value) {
  return OnDevice(value) && value.toTensor().scalar_type() == at::kBool;
}

bool Reads(std::string_view op, c10::ArrayRef<const c10::IValue> arguments) {
  constexpr auto kReaders = std::to_array<std::string_view>(
      {"aten::_local_scalar_dense", "aten::nonzero", "aten::equal", "aten::masked_select",
       "aten::bincount", "aten::_unique2", "aten::unique_dim", "aten::unique_consecutive"});
  if (op == "aten::copy_") return !OnDevice(arguments[0]) && OnDevice(arguments[1]);
  if (op == "aten::index") return std::ranges::any_of(arguments[1].toListRef(), IsMask);
  // The overload that takes only the counts, unless it is told their sum.
  if (op == "aten::repeat_interleave") {
    return arguments.size() == 2 && OnDevice(arguments[0]) && arguments[1].isNone();
  }
  return std::ranges::count(kReaders, op) > 0 && OnDevice(arguments[0]);
}

std::unique_ptr<at::ObserverContext> Observe(const at::RecordFunction& call) {
  const std::string_view op = call.name();
  const auto arguments = call.inputs();
  Log& log = TheLog();
  const std::lock_guard lock(log.mutex);
  if (Reads(op, arguments)) log.reads.emplace_back(op);
  if (op == "aten::copy_" && OnDevice(arguments[0]) && !OnDevice(arguments[1]) &&
      !arguments[2].toBool()) {
    ++log.blocking_uploads;
  }
  return nullptr;
}

}  // namespace

DeviceReads::DeviceReads()
    : callback_(at::addGlobalCallback(at::RecordFunctionCallback(Observe).needsInputs(true).scopes(
          {at::RecordScope::FUNCTION}))) {
  const std::lock_guard lock(TheLog().mutex);
  TheLog().reads.clear();
  TheLog().blocking_uploads = 0;
}

DeviceReads::~DeviceReads() { at::removeCallback(callback_); }

int64_t DeviceReads::count() const {
  const std::lock_guard lock(TheLog().mutex);
  return std::ssize(TheLog().reads);
}

int64_t DeviceReads::blocking_uploads() const {
  const std::lock_guard lock(TheLog().mutex);
  return TheLog().blocking_uploads;
}

std::ostream& operator<<(std::ostream& out, const DeviceReads& /*reads*/) {
  const std::lock_guard lock(TheLog().mutex);
  return out << "reads: " << absl::StrJoin(TheLog().reads, ", ");
}

}  // namespace baton::testing
