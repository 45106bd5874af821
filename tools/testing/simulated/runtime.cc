// What LibTorch asks of a device besides operators. All work is done by the time that an operator
// returns, so streams are only names and an event is the time of its recording.
#include <ATen/CPUGeneratorImpl.h>
#include <ATen/core/Tensor.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/CachingDeviceAllocator.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

#include <atomic>
#include <chrono>
#include <cstdint>
#include <cstdlib>
#include <utility>

#include "absl/strings/numbers.h"
#include "baton/tools/testing/device.h"
#include "baton/tools/testing/simulated/simulated.h"

namespace baton::testing {
namespace simulated {
namespace {

std::atomic<int64_t> used_bytes = 0, peak_bytes = 0;
std::atomic<int64_t> limit_bytes = int64_t{64} << 30;

struct Block {
  c10::DataPtr host;
  int64_t bytes;
};

struct Allocator : c10::DeviceAllocator {
  c10::DataPtr allocate(size_t bytes) override {
    return Adopt(c10::GetDefaultCPUAllocator()->allocate(bytes), bytes);
  }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }
  bool initialized() override { return true; }
  void emptyCache(c10::MempoolId_t /*pool*/) override {}
  void recordStream(const c10::DataPtr& /*data*/, c10::Stream /*stream*/) override {}
  c10::CachingDeviceAllocator::DeviceStats getDeviceStats(c10::DeviceIndex /*index*/) override {
    c10::CachingDeviceAllocator::DeviceStats stats;
    stats.allocated_bytes[0].current = used_bytes;
    stats.allocated_bytes[0].peak = peak_bytes;
    stats.reserved_bytes = stats.allocated_bytes;
    return stats;
  }
  void resetAccumulatedStats(c10::DeviceIndex /*index*/) override {}
  void resetPeakStats(c10::DeviceIndex /*index*/) override { peak_bytes = used_bytes.load(); }
  std::pair<size_t, size_t> getMemoryInfo(c10::DeviceIndex /*index*/) override {
    return {limit_bytes - used_bytes, limit_bytes};
  }
};

// As on a GPU, a seed gives other numbers than it does on the CPU.
class Generator : public c10::GeneratorImpl {
 public:
  Generator() : GeneratorImpl({kType, 0}, c10::DispatchKeySet(c10::DispatchKey::PrivateUse1)) {}

  const at::Generator& host() const { return host_; }

  void set_current_seed(uint64_t seed) override { host_.set_current_seed(~seed); }
  uint64_t current_seed() const override { return ~host_.current_seed(); }
  uint64_t seed() override { return ~host_.seed(); }
  void set_offset(uint64_t offset) override { host_.set_offset(offset); }
  uint64_t get_offset() const override { return host_.get_offset(); }
  void set_state(const c10::TensorImpl& state) override {
    host_.unsafeGetGeneratorImpl()->set_state(state);
  }
  c10::intrusive_ptr<c10::TensorImpl> get_state() const override {
    return host_.unsafeGetGeneratorImpl()->get_state();
  }

 private:
  Generator* clone_impl() const override {
    auto* copy = new Generator;
    copy->host_ = host_.clone();
    return copy;
  }

  at::Generator host_ = at::detail::createCPUGenerator();
};

const at::Generator& DefaultGenerator() {
  static const auto* generator = new at::Generator(at::make_generator<Generator>());
  return *generator;
}

// Every index names the same memory and generator. There are several only so that a test can show
// a machine with several GPUs, by BATON_TEST_DEVICE_COUNT.
c10::DeviceIndex DeviceCount() {
  const char* variable = std::getenv("BATON_TEST_DEVICE_COUNT");
  int count = 1;
  return static_cast<c10::DeviceIndex>(
      variable != nullptr && absl::SimpleAtoi(variable, &count) ? count : 1);
}

thread_local c10::DeviceIndex current_index = 0;
thread_local c10::StreamId current_stream = 0;

class Guard : public c10::impl::DeviceGuardImplInterface {
 public:
  c10::DeviceType type() const override { return kType; }
  c10::DeviceIndex deviceCount() const noexcept override { return DeviceCount(); }
  c10::Device getDevice() const override { return {kType, current_index}; }
  void setDevice(c10::Device device) const override { uncheckedSetDevice(device); }
  void uncheckedSetDevice(c10::Device device) const noexcept override {
    if (device.has_index()) current_index = device.index();
  }
  c10::Device exchangeDevice(c10::Device device) const override {
    const c10::Device before = getDevice();
    setDevice(device);
    return before;
  }
  void synchronizeDevice(c10::DeviceIndex /*index*/) const override {}

  c10::Stream getStream(c10::Device device) const override {
    return Stream(device, current_stream);
  }
  c10::Stream getDefaultStream(c10::Device device) const override { return Stream(device, 0); }
  c10::Stream getNewStream(c10::Device device, int /*priority*/) const override {
    static std::atomic<c10::StreamId> last = 0;
    return Stream(device, ++last);
  }
  c10::Stream getStreamFromGlobalPool(c10::Device device, bool /*high*/) const override {
    return getNewStream(device, 0);
  }
  c10::Stream exchangeStream(c10::Stream stream) const override {
    return Stream(stream.device(), std::exchange(current_stream, stream.id()));
  }
  bool queryStream(const c10::Stream& /*stream*/) const override { return true; }
  void synchronizeStream(const c10::Stream& /*stream*/) const override {}

  void record(void** event, const c10::Stream& /*stream*/, c10::DeviceIndex /*index*/,
              c10::EventFlag /*flag*/) const override {
    if (*event == nullptr) *event = new Time;
    *static_cast<Time*>(*event) = std::chrono::steady_clock::now();
  }
  void destroyEvent(void* event, c10::DeviceIndex /*index*/) const noexcept override {
    delete static_cast<Time*>(event);
  }
  void block(void* /*event*/, const c10::Stream& /*stream*/) const override {}
  bool queryEvent(void* /*event*/) const override { return true; }
  void synchronizeEvent(void* /*event*/) const override {}
  double elapsedTime(void* start, void* end, c10::DeviceIndex /*index*/) const override {
    const auto elapsed = *static_cast<Time*>(end) - *static_cast<Time*>(start);
    return std::chrono::duration<double, std::milli>(elapsed).count();
  }

 private:
  using Time = std::chrono::steady_clock::time_point;

  c10::Stream Stream(c10::Device device, c10::StreamId id) const {
    return c10::Stream(c10::Stream::UNSAFE, device.has_index() ? device : getDevice(), id);
  }
};

struct Hooks : at::PrivateUse1HooksInterface {
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasPrimaryContext(c10::DeviceIndex /*index*/) const override { return true; }
  c10::DeviceIndex deviceCount() const override { return DeviceCount(); }
  const at::Generator& getDefaultGenerator(c10::DeviceIndex /*index*/) const override {
    return DefaultGenerator();
  }
  at::Generator getNewGenerator(c10::DeviceIndex /*index*/) const override {
    return at::make_generator<Generator>();
  }
  c10::Allocator* getPinnedMemoryAllocator() const override {
    return c10::GetDefaultCPUAllocator();
  }
};

}  // namespace

void RegisterRuntime() {
  c10::register_privateuse1_backend("simulated");
  c10::SetAllocator(kType, new Allocator);
  const c10::impl::DeviceGuardImplRegistrar registrar(kType, new Guard);
  at::RegisterPrivateUse1HooksInterface(new Hooks);
}

c10::DataPtr Adopt(c10::DataPtr host, size_t bytes) {
  const auto size = static_cast<int64_t>(bytes);
  TORCH_CHECK_WITH(OutOfMemoryError, size <= limit_bytes - used_bytes,
                   "simulated device out of memory. Tried to allocate ", size, " bytes, with ",
                   used_bytes.load(), " of ", limit_bytes.load(), " in use.");
  const int64_t used = used_bytes += size;
  if (used > peak_bytes) peak_bytes = used;
  const auto free = [](void* context) {
    const auto* block = static_cast<Block*>(context);
    used_bytes -= block->bytes;
    delete block;
  };
  void* data = host.get();
  return {data, new Block{std::move(host), size}, free,
          c10::impl::getDeviceGuardImpl(kType)->getDevice()};
}

at::Generator HostGenerator(const std::optional<at::Generator>& generator) {
  const at::Generator& own = generator && generator->defined() ? *generator : DefaultGenerator();
  TORCH_CHECK(own.device().type() == kType, "Expected a '", kType,
              "' device type for generator but found '", own.device().type(), "'");
  return own.get<Generator>()->host();
}

}  // namespace simulated

void LimitSimulatedMemory(int64_t bytes) { simulated::limit_bytes = bytes; }

}  // namespace baton::testing
