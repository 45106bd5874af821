// The simulated device has each of ATen's operators that has a CPU kernel, and no others: an
// operator of Baton's with only a CPU kernel fails on it, as on a GPU.
//
// One boxed kernel serves them all. It gives each device tensor a CPU twin over the same memory,
// runs the CPU's kernel on the twins, and hands the results' memory to the device. Nothing is
// copied, so strides, overlaps and writes through views behave as they do on the CPU.
#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/empty_like.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/DeviceGuard.h>
#include <torch/library.h>

#include <optional>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/strings/match.h"
#include "baton/tools/testing/simulated/simulated.h"

namespace baton::testing::simulated {
namespace {

using c10::DispatchKey;
using c10::DispatchKeySet;
using c10::IValue;

void CopyShape(const at::Tensor& from, const at::Tensor& to) {
  to.unsafeGetTensorImpl()->set_sizes_and_strides(from.sizes(), from.strides(),
                                                  from.storage_offset());
}

// A tensor like `model`, in `storage`.
at::Tensor Like(const at::Tensor& model, c10::Storage storage, DispatchKey backend) {
  TORCH_CHECK(model.layout() == at::kStrided, "the simulated device has only dense tensors");
  constexpr DispatchKeySet kKept(
      {DispatchKey::Conjugate, DispatchKey::Negative, DispatchKey::ZeroTensor});
  at::Tensor tensor = at::detail::make_tensor<c10::TensorImpl>(
      std::move(storage), DispatchKeySet(backend) | (model.key_set() & kKept), model.dtype());
  CopyShape(model, tensor);
  return tensor;
}

// The CPU twins of one call's tensors. What is the same on the device is the same among them.
class Twins {
 public:
  c10::Storage OnHost(const c10::Storage& storage) {
    for (const auto& [device, host] : storages_) {
      if (device.is_alias_of(storage)) return host;
    }
    const c10::Storage host(c10::Storage::use_byte_size_t(), storage.nbytes(),
                            c10::DataPtr(storage.data_ptr().get(), c10::kCPU),
                            c10::GetDefaultCPUAllocator(), storage.resizable());
    return storages_.emplace_back(storage, host).second;
  }

  at::Tensor OnHost(const at::Tensor& tensor) {
    if (tensor.is_cpu()) return tensor;
    for (const auto& [device, host] : tensors_) {
      if (device.is_same(tensor)) return host;
    }
    return tensors_.emplace_back(tensor, Like(tensor, OnHost(tensor.storage()), DispatchKey::CPU))
        .second;
  }

  at::Tensor OnDevice(const at::Tensor& tensor) {
    for (const auto& [device, host] : tensors_) {
      if (host.is_same(tensor)) return device;
    }
    return Like(tensor, OnDevice(tensor.storage()), DispatchKey::PrivateUse1);
  }

  // Repeats on the device what the kernel did to the twins: `resize_`, `set_` or an `out` argument.
  void CarryBackResizes() {
    for (const auto& [device, host] : storages_) {
      if (host.data_ptr().get() == device.data_ptr().get()) continue;
      device.set_data_ptr_noswap(TakeMemory(host));
      device.set_nbytes(host.nbytes());
    }
    for (const auto& [device, host] : tensors_) {
      if (const c10::Storage storage = OnDevice(host.storage());
          !storage.is_alias_of(device.storage())) {
        device.unsafeGetTensorImpl()->set_storage_keep_dtype(storage);
      }
      if (host.sizes() != device.sizes() || host.strides() != device.strides() ||
          host.storage_offset() != device.storage_offset()) {
        CopyShape(host, device);
      }
    }
  }

 private:
  static c10::DataPtr TakeMemory(const c10::Storage& host) {
    return Adopt(host.set_data_ptr(c10::DataPtr(host.data_ptr().get(), c10::kCPU)), host.nbytes());
  }

  c10::Storage OnDevice(const c10::Storage& storage) {
    for (const auto& [device, host] : storages_) {
      if (host.is_alias_of(storage)) return device;
    }
    const c10::Storage device(c10::Storage::use_byte_size_t(), storage.nbytes(),
                              TakeMemory(storage), c10::GetAllocator(kType), /*resizable=*/true);
    return storages_.emplace_back(device, storage).first;
  }

  std::vector<std::pair<c10::Storage, c10::Storage>> storages_;
  std::vector<std::pair<at::Tensor, at::Tensor>> tensors_;
};

IValue MapTensors(const IValue& value, absl::FunctionRef<at::Tensor(const at::Tensor&)> map) {
  if (value.isTensor()) return value.toTensor().defined() ? map(value.toTensor()) : value;
  if (!value.isTensorList() && !value.isOptionalTensorList()) return value;
  c10::impl::GenericList list(value.toList().elementType());
  for (const IValue& element : value.toListRef()) list.push_back(MapTensors(element, map));
  return list;
}

// CUDA takes from the CPU only a scalar that it reads, and the indices of `index` and `index_put`.
bool MayBeOnCpu(const c10::Argument& declared, const IValue& argument, const at::Tensor& tensor) {
  const bool written = declared.alias_info() != nullptr && declared.alias_info()->isWrite();
  return argument.isTensor() ? tensor.dim() == 0 && !written : argument.isOptionalTensorList();
}

bool TakesGenerator(const c10::Argument& declared) {
  const auto optional = declared.type()->cast<c10::OptionalType>();
  return optional && optional->getElementType()->kind() == c10::TypeKind::GeneratorType;
}

// Inside it the CPU's kernels see neither autograd nor autocast.
struct BelowAutograd {
  at::AutoDispatchBelowADInplaceOrView autograd;
  c10::impl::ExcludeDispatchKeyGuard autocast{c10::autocast_dispatch_keyset};
};

void RunCpuKernel(const c10::OperatorHandle& op, std::vector<IValue>* stack) {
  RunOnHost(op.schema(), *stack,
            [&] { op.redispatchBoxed(DispatchKeySet(DispatchKey::CPU), stack); });
}

// The CPU's kernel for a view touches no data, and keeps its argument's device.
void MakeView(const c10::OperatorHandle& op, std::vector<IValue>* stack) {
  op.redispatchBoxed(DispatchKeySet(DispatchKey::CPU), stack);
}

bool IsView(const c10::FunctionSchema& schema) {
  const c10::AliasInfo* alias =
      schema.returns().empty() ? nullptr : schema.returns()[0].alias_info();
  return alias != nullptr && !alias->isWrite();
}

at::Tensor CopyFrom(const at::Tensor& from, const at::Tensor& to, bool /*non_blocking*/) {
  Twins twins;
  const BelowAutograd below;
  twins.OnHost(to).copy_(twins.OnHost(from));
  return to;
}

// The CPU's kernel would draw from the CPU's generator.
std::tuple<at::Tensor, at::Tensor> Dropout(const at::Tensor& x, double p,
                                           std::optional<bool> train) {
  if (!train.value_or(true)) p = 0;
  const at::Tensor mask = at::empty_like(x, x.options().dtype(at::kBool)).bernoulli_(1 - p);
  return {x.mul(mask).mul_(p == 1 ? 0 : 1 / (1 - p)), mask};
}

// Lets `set_data`, and so `Module::to`, move a tensor between the CPU and the device.
bool CanReplace(const at::Tensor& tensor, const at::Tensor& other) {
  return tensor.layout() == at::kStrided && other.layout() == at::kStrided;
}

void RecordStream(at::Tensor& /*tensor*/, c10::Stream /*stream*/) {}

}  // namespace

void RunOnHost(const c10::FunctionSchema& schema, std::vector<IValue>& stack,
               absl::FunctionRef<void()> kernel) {
  Twins twins;
  c10::OptionalDeviceGuard current;
  const size_t first = stack.size() - schema.arguments().size();
  for (size_t i = 0; i < schema.arguments().size(); ++i) {
    const c10::Argument& declared = schema.arguments()[i];
    IValue& argument = stack[first + i];
    if (argument.isDevice()) {
      current.reset_device(argument.toDevice());
      argument = c10::Device(c10::kCPU);
    } else if (argument.isStorage()) {
      argument = twins.OnHost(argument.toStorage());
    } else if (TakesGenerator(declared)) {
      argument = HostGenerator(argument.toOptional<at::Generator>());
    } else {
      argument = MapTensors(argument, [&](const at::Tensor& tensor) {
        TORCH_CHECK(!tensor.is_cpu() || MayBeOnCpu(declared, argument, tensor),
                    "Expected all tensors to be on the same device, but argument '",
                    declared.name(), "' of ", schema.name(), " is on the CPU");
        if (!tensor.is_cpu()) current.reset_device(tensor.device());
        return twins.OnHost(tensor);
      });
    }
  }
  {
    const BelowAutograd below;
    kernel();
  }
  twins.CarryBackResizes();
  for (size_t i = first; i < stack.size(); ++i) {
    stack[i] =
        MapTensors(stack[i], [&](const at::Tensor& tensor) { return twins.OnDevice(tensor); });
  }
}

void RegisterOperators() {
  static auto& library = *new torch::Library(torch::Library::IMPL, "aten", DispatchKey::PrivateUse1,
                                             __FILE__, __LINE__);
  library.impl("_copy_from", &CopyFrom);
  library.impl("_has_compatible_shallow_copy_type", &CanReplace);
  library.impl("native_dropout", &Dropout);
  library.impl("record_stream", &RecordStream);
  c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
    const std::optional<c10::OperatorHandle> op = dispatcher.findSchema(name);
    if (!op || !absl::StartsWith(name.name, "aten::")) continue;
    // A convolution chooses its kernel by the device, without the dispatcher.
    const bool wanted = op->hasKernelForDispatchKey(DispatchKey::CPU) ||
                        name.name == "aten::convolution" ||
                        name.name == "aten::convolution_backward";
    if (!wanted || op->hasKernelForDispatchKey(DispatchKey::PrivateUse1)) continue;
    library.impl(c10::toString(name).c_str(),
                 IsView(op->schema()) ? torch::CppFunction::makeFromBoxedFunction<&MakeView>()
                                      : torch::CppFunction::makeFromBoxedFunction<&RunCpuKernel>());
  }
}

}  // namespace baton::testing::simulated
