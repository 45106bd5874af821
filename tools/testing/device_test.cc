// The simulated device is as strict as a GPU. These tests hold on both.
#include "baton/tools/testing/device.h"

#include <ATen/ATen.h>
#include <ATen/autocast_mode.h>
#include <c10/core/Event.h>
#include <c10/core/StreamGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <thread>

#include "baton/module/internal/host_copy.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace baton::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

TEST(DeviceTest, ComputesWhatTheCpuDoes) {
  const auto compute = [](const at::Tensor& x) {
    const at::Tensor w = x.clone().requires_grad_();
    at::Tensor y = at::layer_norm(w.mm(w.t()), {4}).softmax(1).clone();
    y.select(1, 2).mul_(3);
    at::cat({y, w}, 1).square().sum().backward();
    at::Tensor resized = at::empty({0}, x.options());
    return at::cumsum_out(resized, w.grad(), 0);
  };
  const at::Tensor x = at::randn({4, 5});
  const at::Tensor result = compute(x.to(Accelerator()));
  EXPECT_EQ(result.device(), Accelerator());
  EXPECT_TRUE(result.cpu().allclose(compute(x), 1e-4, 1e-5));
}

TEST(DeviceTest, RefusesCpuTensorsButScalarsAndIndices) {
  const at::Tensor x = at::ones({2, 2}, Accelerator());
  const auto refusal = ThrowsMessage<c10::Error>(HasSubstr("device"));
  EXPECT_THAT([&] { x.add(at::ones(2)); }, refusal);
  EXPECT_THAT([&] { at::ones({2, 2}).mm(x); }, refusal);
  EXPECT_THAT([&] { x.index_select(0, at::zeros(1, at::kLong)); }, refusal);
  EXPECT_THAT([&] { at::zeros({}).add_(x.sum()); }, refusal);
  EXPECT_EQ(x.mul(at::full({}, 3.0)).index({at::zeros(1, at::kLong)}).sum().item<float>(), 6);
}

TEST(DeviceTest, BackwardRunsOnAnotherThread) {
  const at::Tensor y = at::ones(2, Accelerator()).requires_grad_().sin();
  std::thread::id thread = std::this_thread::get_id();
  y.register_hook([&](const at::Tensor& /*gradient*/) { thread = std::this_thread::get_id(); });
  y.sum().backward();
  EXPECT_NE(thread, std::this_thread::get_id());
}

TEST(DeviceTest, HasItsOwnGenerator) {
  at::Generator generator = at::globalContext().defaultGenerator(Accelerator());
  const at::Tensor host_state = at::globalContext().defaultGenerator(c10::kCPU).get_state();
  const at::Tensor state = generator.get_state();
  const auto draw = [] { return at::dropout(at::rand({64}, Accelerator()), 0.5, true); };
  const at::Tensor first = draw();
  EXPECT_FALSE(draw().equal(first));
  generator.set_state(state);
  EXPECT_TRUE(draw().equal(first));
  EXPECT_TRUE(at::globalContext().defaultGenerator(c10::kCPU).get_state().equal(host_state));
}

TEST(DeviceTest, AutocastNarrowsProductsAndWidensSums) {
  const at::Tensor x = at::ones({2, 2}, Accelerator());
  at::autocast::set_autocast_dtype(Accelerator().type(), at::kBFloat16);
  at::autocast::set_autocast_enabled(Accelerator().type(), true);
  const at::Tensor y = at::linear(x, x);
  EXPECT_EQ(y.scalar_type(), at::kBFloat16);
  EXPECT_EQ(y.sin().scalar_type(), at::kBFloat16);
  EXPECT_EQ(y.exp().scalar_type(), at::kFloat);
  EXPECT_EQ(y.sum().scalar_type(), at::kFloat);
  at::autocast::set_autocast_enabled(Accelerator().type(), false);
}

TEST(DeviceTest, CountsReads) {
  const DeviceReads reads;
  const at::Tensor x = at::ones(3).to(Accelerator()).mul(2);
  EXPECT_EQ(reads.count(), 0) << reads;
  EXPECT_EQ(reads.blocking_uploads(), 1);
  EXPECT_EQ(x.sum().item<float>(), 6);
  EXPECT_EQ(x.cpu().sum().item<float>(), 6);
  EXPECT_EQ(x.nonzero().numel(), 3);
  EXPECT_EQ(reads.count(), 3) << reads;
}

TEST(HostCopyTest, ReadsOnlyWhatWasNotUploadedOrHasChanged) {
  using module::internal::HostCopy;
  const at::Tensor values = at::arange(6).view({2, 3}), source = values.clone();
  const DeviceReads reads;
  const at::Tensor uploaded = module::internal::Upload(source, Accelerator());
  source.zero_();
  EXPECT_TRUE(HostCopy(uploaded).equal(values));
  EXPECT_TRUE(HostCopy(uploaded.detach().t()[1]).equal(values.t()[1]));
  EXPECT_EQ(reads.count() + reads.blocking_uploads(), 0) << reads;
  uploaded[1].add_(1);
  values[1].add_(1);
  EXPECT_TRUE(HostCopy(uploaded).equal(values));
  EXPECT_TRUE(HostCopy(uploaded).equal(values));
  EXPECT_EQ(reads.count(), 1) << reads;
  // A new tensor may get the memory of one that is gone.
  for (int i = 0; i < 4; ++i) EXPECT_TRUE(HostCopy(uploaded.mul(i)).equal(values.mul(i)));
}

TEST(DeviceTest, CopiesToPinnedMemoryOnAnotherStream) {
  const at::Tensor x = at::ones(3, Accelerator());
  const c10::impl::VirtualGuardImpl device(Accelerator().type());
  const c10::Stream side = device.getNewStream(Accelerator());
  c10::Event ready(Accelerator().type());
  ready.record(device.getStream(Accelerator()));
  ready.block(side);
  const c10::StreamGuard on_side(side);
  const at::Tensor host = at::empty(3, at::TensorOptions().pinned_memory(true));
  host.copy_(x, /*non_blocking=*/true);
  side.synchronize();
  EXPECT_EQ(host.sum().item<float>(), 3);
}

TEST(DeviceTest, RunsOutOfMemory) {
  LimitSimulatedMemory(1 << 20);
  const int64_t bytes = int64_t{1} << (AcceleratorIsSimulated() ? 21 : 42);
  EXPECT_THROW(at::empty(bytes / 4, Accelerator()), c10::OutOfMemoryError);
  for (int i = 0; i < 8; ++i) EXPECT_NO_THROW(at::empty(1 << 17, Accelerator()));
  LimitSimulatedMemory(int64_t{64} << 30);
}

}  // namespace
}  // namespace baton::testing
