#include "baton/checkpoint/recompute.h"

#include <ATen/ATen.h>
#include <ATen/CPUGeneratorImpl.h>
#include <ATen/autocast_mode.h>
#include <torch/csrc/autograd/autograd.h>

#include <cstdlib>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "baton/base/testing/testing.h"
#include "baton/module/context.h"
#include "baton/module/seeds.h"
#include "baton/tools/testing/device_under_test.h"

namespace baton::checkpoint {
namespace {

using ::at::Tensor;
using ::baton::testing::DeviceUnderTest;
using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;
using Tensors = std::vector<Tensor>;

Tensor Leaf(at::IntArrayRef sizes) { return at::randn(sizes, DeviceUnderTest()).requires_grad_(); }

auto ThrowsWith(const auto&... parts) {
  return ThrowsMessage<std::exception>(AllOf(HasSubstr(""), HasSubstr(parts)...));
}

auto Autocast() {
  at::autocast::set_autocast_dtype(DeviceUnderTest().type(), at::kBFloat16);
  at::autocast::set_autocast_enabled(DeviceUnderTest().type(), true);
  return absl::Cleanup([] {
    at::autocast::set_autocast_enabled(DeviceUnderTest().type(), false);
    at::autocast::clear_cache();
  });
}

class RecomputeTest : public ::testing::TestWithParam<Mode> {
 protected:
  // Runs `scenario` from one seed without recomputation and with it, and compares every bit.
  void ExpectSame(const std::function<Tensors()>& scenario) {
    std::vector<Tensors> results;
    for (const Mode mode : {Mode::kNone, GetParam()}) {
      options_.mode = mode;
      module::SeedGenerators(3, DeviceUnderTest());
      results.push_back(scenario());
      results.back().push_back(
          at::rand(4, DeviceUnderTest()));  // The generator ends in the same state.
    }
    ASSERT_EQ(results[0].size(), results[1].size());
    for (size_t i = 0; i < results[0].size(); ++i) {
      ASSERT_TRUE(results[0][i].defined() && results[1][i].defined()) << i;
      EXPECT_TRUE(at::equal(results[0][i], results[1][i])) << i;
    }
  }

  template <typename... Args>
  auto Call(Args&&... args) {
    return RecomputeWith(options_, std::forward<Args>(args)...);
  }

  RecomputeOptions options_ = {.mode = GetParam(), .name = "h.3"};
};

INSTANTIATE_TEST_SUITE_P(Modes, RecomputeTest, ::testing::Values(Mode::kSelective, Mode::kFull),
                         [](const auto& info) { return std::string(ToString(info.param)); });

Tensor Mlp(const Tensor& x, const Tensor& w) { return at::gelu(x.matmul(w)).matmul(w).tanh(); }

// The first recomputation of a process installs an engine, so this needs a new process.
TEST(RecomputeDeathTest, MayFollowAnOrdinaryBackwardPass) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto both = [] {
    const Tensor x = Leaf({4, 4});
    const Tensor plain = torch::autograd::grad({Mlp(x, x).sum()}, {x})[0];
    const Tensor recomputed = torch::autograd::grad({Recompute(Mlp, x, x).sum()}, {x})[0];
    std::_Exit(recomputed.equal(plain) ? 0 : 1);
  };
  EXPECT_EXIT(both(), ::testing::ExitedWithCode(0), "");
}

TEST_P(RecomputeTest, TheSecondPassAndHooksKnowTheScopesAroundBackward) {
  const module::ProfilingScope profiling;
  const module::StageScope stage(3);
  int checks = 0;
  const auto check = [&] { checks += module::IsProfiling() && module::PipelineStage() == 3; };
  const Tensor y = Call([&](Tensor x) { return check(), x.sin(); }, Leaf({4}));
  y.register_hook([&](const Tensor& /*gradient*/) { check(); });
  y.sum().backward();
  EXPECT_EQ(checks, 3);
}

TEST_P(RecomputeTest, TakesAnyArgumentsAndGivesSeveralOutputs) {
  ExpectSame([&] {
    const Tensor x = Leaf({3, 4}), w = Leaf({4, 4}), b = Leaf({4});
    const auto [y, index, count] = Call(
        [](const Tensor& x, int power, std::optional<Tensor> w, const Tensor& none,
           std::map<std::string, Tensors> more, const Tensor& twin) {
          EXPECT_FALSE(none.defined());
          EXPECT_TRUE(twin.is_same(x));
          const Tensor y = (Mlp(x, *w) * more["b"][0]).pow(power);
          return std::tuple(y, y.argmax(), 7);
        },
        x, 3, std::optional(w), Tensor(), std::map<std::string, Tensors>{{"b", {b}}}, x);
    EXPECT_EQ(count, 7);
    y.sum().backward();
    return Tensors{y, index, x.grad(), w.grad(), b.grad()};
  });
}

TEST_P(RecomputeTest, KeepsItsOwnCopyOfArgumentsAndCallable) {
  ExpectSame([&] {
    const Tensor x = Leaf({6});
    std::vector<int64_t> shape = {2, 3};
    std::string kind = "sin";
    Tensor input = x * 2;
    const Tensor y = Call(
        [scale = 1](Tensor x, at::IntArrayRef shape, std::string_view kind, int&& power) mutable {
          x = x.view(shape) * ++scale;
          return (kind == "sin" ? x.sin() : x.cos()).pow(++power);
        },
        input, at::IntArrayRef(shape), std::string_view(kind), 1);
    shape[0] = 3, shape[1] = 2, kind[0] = 'c', input = at::zeros(6, DeviceUnderTest());
    y.sum().backward();
    return Tensors{x.grad()};
  });
}

TEST_P(RecomputeTest, TakesACallableThatCannotBeCopied) {
  const Tensor x = Leaf({2});
  Call([scale = std::make_unique<int>(2)](Tensor x) { return (x * *scale).exp(); }, x)
      .sum()
      .backward();
  EXPECT_TRUE(at::equal(x.grad(), (x * 2).exp() * 2));
}

TEST_P(RecomputeTest, ParametersGetGradientsWhenNoInputNeedsOne) {
  ExpectSame([&] {
    const Tensor w = Leaf({4, 4});
    Call([w](Tensor x) { return Mlp(x, w); }, at::randn({3, 4}, DeviceUnderTest()))
        .sum()
        .backward();
    Call([w] { return Mlp(w, w); }).sum().backward();
    return Tensors{w.grad()};
  });
}

TEST_P(RecomputeTest, WorksUnderGradAndTwiceDifferentiates) {
  ExpectSame([&] {
    const Tensor x = Leaf({3, 4}), w = Leaf({4, 4});
    const Tensors first = torch::autograd::grad({Call(Mlp, x, w).sum()}, {x}, {}, true, true);
    EXPECT_FALSE(w.grad().defined());
    return Tensors{first[0], torch::autograd::grad({first[0].square().sum()}, {w})[0]};
  });
}

TEST_P(RecomputeTest, MayTakeAGradientInside) {
  ExpectSame([&] {
    const Tensor x = Leaf({3, 4}), w = Leaf({4, 4});
    const auto force = [w](Tensor x) {
      const Tensor energy = at::dropout(Mlp(x, w), 0.5, true).sum();
      return torch::autograd::grad({energy}, {x}, {}, true, true)[0].sin();
    };
    Call(force, x * 2).sum().backward();
    return Tensors{x.grad(), w.grad()};
  });
}

// Backward then recomputes on the CPU's thread, while the inner gradient is the device's work.
TEST_P(RecomputeTest, MayTakeAGradientInsideAndEndOnTheCpu) {
  ExpectSame([&] {
    const Tensor x = Leaf({3, 4}), w = Leaf({4, 4});
    const auto force = [w](Tensor x) {
      return torch::autograd::grad({Mlp(x, w).sum()}, {x}, {}, true, true)[0].cpu().sin();
    };
    Call(force, x * 2).sum().backward();
    return Tensors{x.grad(), w.grad()};
  });
}

// More times than the engine nests backward passes on one thread.
TEST_P(RecomputeTest, MayEndWithAGradientInEveryStep) {
  ExpectSame([&] {
    const Tensor x = Leaf({3, 4}), w = Leaf({4, 4});
    const auto force = [w](Tensor x) {
      return torch::autograd::grad({Mlp(x, w).sum()}, {x}, {}, true, true)[0];
    };
    for (int step = 0; step < 100; ++step) Call(force, x * 2).sum().backward();
    return Tensors{x.grad(), w.grad()};
  });
}

TEST_P(RecomputeTest, RecomputesOnceForARetainedGraphOrSplitBackward) {
  ExpectSame([&] {
    const Tensor x = Leaf({3, 4}), w = Leaf({4, 4});
    int again = 0;
    const Tensor y =
        Call([&](Tensor x) { return again += module::IsRecomputing(), Mlp(x, w); }, x).sum();
    const Tensor dx = torch::autograd::grad({y}, {x}, {}, /*retain_graph=*/true)[0];
    y.backward({}, /*retain_graph=*/true, false, Tensors{w});
    y.backward();
    EXPECT_EQ(again, options_.mode == Mode::kNone ? 0 : 1);
    EXPECT_THAT([&] { y.backward(); }, ThrowsWith("a second time"));
    return Tensors{dx, x.grad(), w.grad()};
  });
}

TEST_P(RecomputeTest, OutputsMayGoBackwardApart) {
  ExpectSame([&] {
    const Tensor x = Leaf({4, 4});
    const auto [a, b] = Call([](Tensor x) { return std::pair(Mlp(x, x), x.exp().sin()); }, x);
    b.sum().backward();
    a.sum().backward();
    return Tensors{x.grad()};
  });
}

TEST_P(RecomputeTest, NestsInEitherMode) {
  for (const Mode inner : {Mode::kSelective, Mode::kFull}) {
    ExpectSame([&] {
      const Tensor x = Leaf({3, 4}), w = Leaf({4, 4}), calls = at::zeros(1, DeviceUnderTest());
      const RecomputeOptions options = {.mode = options_.mode == Mode::kNone ? Mode::kNone : inner};
      const auto layer = [=](Tensor x) {
        return at::dropout(Mlp(x * calls.add_(1).clone(), w), 0.5, true);
      };
      const auto pair = [=](Tensor x) {
        return RecomputeWith(options, layer, RecomputeWith(options, layer, x.sin()).cos());
      };
      Call(pair, Call(pair, x)).sum().backward();
      return Tensors{x.grad(), w.grad(), calls};
    });
  }
}

TEST_P(RecomputeTest, StopsWithTheLastTensorThatBackwardNeeds) {
  const Tensor x = Leaf({3});
  int middles = 0, ends = 0;
  const auto fn = [&](Tensor x) {
    const Tensor y = x.exp();
    ++middles;
    const Tensor unused = y.sin();
    ++ends;
    return y;
  };
  Call(fn, x).sum().backward();
  EXPECT_EQ(middles, 1);
  options_.stop_early = false;
  Call(fn, x).sum().backward();
  EXPECT_EQ(ends, 3);
}

TEST_P(RecomputeTest, FreesEachTensorWithItsNode) {
  std::vector<c10::weak_intrusive_ptr<c10::StorageImpl>> made;
  const auto fn = [&](Tensor x) {
    const Tensor hidden = x * 2;
    made.push_back(hidden.storage().getWeakStorageImpl());
    return hidden.sin();
  };
  Tensor input = Leaf({3}) * 2;
  const auto input_storage = input.storage().getWeakStorageImpl();
  const Tensor y = Call(fn, std::move(input)).sum();
  EXPECT_TRUE(made[0].expired());
  EXPECT_FALSE(input_storage.expired());
  y.backward({}, /*retain_graph=*/true);
  EXPECT_FALSE(made[1].expired());
  EXPECT_TRUE(input_storage.expired());
  y.backward();
  EXPECT_TRUE(made[1].expired());
}

TEST_P(RecomputeTest, AGraphThatNeverGoesBackwardLeaksNothing) {
  const auto token = std::make_shared<int>();
  Call([token](Tensor x) { return x.relu_().exp(); }, Leaf({3}) * 2);
  EXPECT_EQ(token.use_count(), 1);
}

TEST_P(RecomputeTest, DropoutDrawsTheSameMaskAndLeavesTheGenerator) {
  ExpectSame([&] {
    const Tensor x = Leaf({8, 8});
    const at::Generator own = at::detail::createCPUGenerator(5);
    const auto fn = [own](Tensor x) {
      return at::dropout(x.mm(x), 0.5, true) * at::rand({8}, own).to(x.device());
    };
    const Tensor y = Call(fn, Call(fn, x));
    const Tensor between = at::rand(3, DeviceUnderTest());
    y.sum().backward();
    return Tensors{x.grad(), between, at::rand(3, own)};
  });
}

TEST_P(RecomputeTest, AKeptRandomOpStillAdvancesTheGenerator) {
  options_.keep = [](std::string_view op) { return op == "aten::rand_like"; };
  ExpectSame([&] {
    const Tensor x = Leaf({8});
    Call(
        [](Tensor x) {
          x = x * at::rand_like(x);
          return at::dropout(x, 0.5, true).sin();
        },
        x)
        .sum()
        .backward();
    return Tensors{x.grad()};
  });
}

TEST_P(RecomputeTest, BatchNormUpdatesItsStatisticsOnce) {
  ExpectSame([&] {
    const Tensor x = Leaf({5, 4, 3}), w = Leaf({4});
    const Tensor mean = at::zeros(4, DeviceUnderTest()), variance = at::ones(4, DeviceUnderTest()),
                 batches = at::zeros({}, at::device(DeviceUnderTest()).dtype(at::kLong));
    const Tensors own = {at::zeros(4, DeviceUnderTest()), at::ones(4, DeviceUnderTest())};
    const auto fn = [=](Tensor x) {
      batches.add_(1);
      x = at::batch_norm(x, w, {}, mean, variance, true, 0.1, 1e-5, false).sin();
      return at::instance_norm(x, w, {}, own[0], own[1], true, 0.1, 1e-5, false).sin();
    };
    const Tensor first = Call(fn, x), second = Call(fn, x * 2);
    first.sum().backward();
    second.sum().backward();
    return Tensors{x.grad(), w.grad(), mean,    variance,
                   own[0],   own[1],   batches, at::tensor(batches._version())};
  });
}

TEST_P(RecomputeTest, ABufferThatAffectsTheOutputIsSeenAsItWas) {
  ExpectSame([&] {
    const Tensor x = Leaf({4}), state = at::ones({2, 4}, DeviceUnderTest());
    const auto fn = [=](Tensor x) {
      state[0].mul_(0.5).add_(x.detach());
      return (x * state.sum(0)).sin();
    };
    const Tensor y = Call(fn, Call(fn, x));
    state.add_(1);
    y.sum().backward();
    return Tensors{x.grad(), state};
  });
}

TEST_P(RecomputeTest, AnInputChangedInsideGivesTheRightGradient) {
  ExpectSame([&] {
    const Tensor x = Leaf({4, 4});
    const Tensor input = x * 2;
    const auto inner = [](Tensor x) { return x.mul_(3).relu_().mm(x).sin(); };
    const Tensor y = Call(inner, input);
    const Tensor z = Call([&](Tensor x) { return Call(inner, x * 2); }, x);
    (y + z + input).sum().backward();
    return Tensors{x.grad(), input};
  });
}

TEST_P(RecomputeTest, AnInputOrCaptureChangedAfterwardsIsAnError) {
  const Tensor input = Leaf({4}) * 2, shift = at::ones(4, DeviceUnderTest());
  const auto fn = [shift](Tensor x) { return (x + shift).sin().sum(); };
  Tensor y = Call(fn, input);
  input[1].mul_(2);
  EXPECT_THAT([&] { y.backward(); }, ThrowsWith("layer 'h.3'", "an input was changed in place"));
  y = Call(fn, input);
  shift.zero_();
  EXPECT_THAT([&] { y.backward(); }, ThrowsWith("layer 'h.3'", "shape [4] that it reads"));
}

TEST_P(RecomputeTest, ACaptureThatBeginsToRequireAGradientIsAnError) {
  const Tensor state = at::ones(4, DeviceUnderTest()), frozen = at::ones(4, DeviceUnderTest());
  Tensor y = Call([state](Tensor x) { return state.mul_(x.sigmoid()).sum(); }, Leaf({4}));
  EXPECT_THAT([&] { y.backward(); }, ThrowsWith("layer 'h.3'", "require a gradient"));
  y = Call([frozen](Tensor x) { return (frozen * x).sum(); }, Leaf({4}));
  frozen.requires_grad_();
  EXPECT_THAT([&] { y.backward(); }, ThrowsWith("layer 'h.3'", "require a gradient"));
}

TEST_P(RecomputeTest, ASavedTensorChangedInsideIsAnErrorAsWithoutRecomputation) {
  const Tensor y = Call([](Tensor x) { return x.exp().mul_(2).sin().sum(); }, Leaf({4}));
  EXPECT_THAT([&] { y.backward(); }, ThrowsWith("layer 'h.3'", "changes a tensor in place"));
}

TEST_P(RecomputeTest, AProductChangedInPlaceInsideOrAfterwardsGivesTheRightGradient) {
  ExpectSame([&] {
    const Tensor x = Leaf({2, 3, 4}), w = Leaf({4, 4});
    const auto [product, y] = Call(
        [w](Tensor x) {
          const Tensor product = x.matmul(w);
          return std::pair(product, (product * 2).matmul(w).add_(1).sin());
        },
        x);
    product.mul_(5);
    (product + y).sum().backward();
    return Tensors{x.grad(), w.grad()};
  });
}

TEST_P(RecomputeTest, RestoresAutocast) {
  ExpectSame([&] {
    const Tensor x = Leaf({3, 4}), w = Leaf({4, 4});
    Tensor y;
    {
      const auto autocast = Autocast();
      y = Call(Mlp, x, w);
    }
    EXPECT_EQ(y.scalar_type(), at::kBFloat16);
    y.sum().backward();
    EXPECT_FALSE(at::autocast::is_autocast_enabled(DeviceUnderTest().type()));
    y = Call(Mlp, x, w).sum();
    const auto autocast = Autocast();
    EXPECT_NO_THROW(Tensor(y).backward());
    return Tensors{x.grad(), w.grad()};
  });
}

TEST_P(RecomputeTest, ANoGradCallUnderAutocastLosesNoGradient) {
  const Tensor x = at::randn({3, 4}, DeviceUnderTest()), w = Leaf({4, 4});
  const auto gradient = [&](const Tensor& y) { return torch::autograd::grad({y.sum()}, {w})[0]; };
  const auto autocast = Autocast();
  const Tensor expected = gradient(Mlp(x, w));
  for (const bool first_recomputed : {false, true}) {
    at::autocast::clear_cache();
    {
      const at::NoGradGuard no_grad;
      EXPECT_FALSE((first_recomputed ? Call(Mlp, x, w) : Mlp(x, w)).requires_grad());
    }
    if (first_recomputed) {
      EXPECT_TRUE(at::equal(gradient(Mlp(x, w)), expected));
    }
    EXPECT_TRUE(at::equal(gradient(Call(Mlp, x, w)), expected));
    EXPECT_TRUE(at::equal(gradient(Mlp(x, w)), expected));
  }
}

TEST_P(RecomputeTest, OtherShapesOrCountsAreAnErrorThatNamesTheLayer) {
  const Tensor x = Leaf({4});
  const auto backward = [&](auto fn) { return [&, fn] { Call(fn, x).sum().backward(); }; };
  const auto shorter = [](Tensor x) {
    return x.narrow(0, 0, module::IsRecomputing() ? 2 : 3).sin();
  };
  const auto fewer = [](Tensor x) { return module::IsRecomputing() ? x.sin() : x.sin().sin(); };
  const auto more = [](Tensor x) { return module::IsRecomputing() ? x.sin().sin() : x.sin(); };
  EXPECT_THAT(backward(shorter), ThrowsWith("layer 'h.3'", "Float[2]", "Float[3]"));
  EXPECT_THAT(backward(fewer),
              ThrowsWith("layer 'h.3'", "saved 1 tensors, but the first pass saved 2"));
  options_.stop_early = false;
  EXPECT_THAT(backward(more),
              ThrowsWith("layer 'h.3'", "saved 2 tensors, but the first pass saved 1"));
}

TEST_P(RecomputeTest, AFailureInEitherPassLeavesNothingBehind) {
  const Tensor x = Leaf({4}), calls = at::zeros(1, DeviceUnderTest());
  const auto fn = [calls](Tensor x, bool in_second) {
    calls.add_(1);
    TORCH_CHECK(module::IsRecomputing() != in_second, "broken");
    return x.sin().sum();
  };
  EXPECT_THAT([&] { Call(fn, x, false); }, ThrowsWith("broken"));
  EXPECT_THAT([&] { Call(fn, x, true).backward(); }, ThrowsWith("layer 'h.3'", "broken"));
  EXPECT_EQ(calls.item<float>(), 2);
  EXPECT_FALSE(module::IsRecomputing());
  x.sin().sum().backward();
  EXPECT_TRUE(at::equal(x.grad(), x.cos()));
}

TEST_P(RecomputeTest, WorksOnSparseAndEmptyTensors) {
  ExpectSame([&] {
    const Tensor w = Leaf({4, 4}), empty = Leaf({0, 4});
    Call([w](Tensor a) { return at::mm(a, w.cpu()).sin(); }, at::eye(4).to_sparse())
        .sum()
        .backward();
    Call(Mlp, empty, w).sum().backward();
    return Tensors{w.grad(), empty.grad()};
  });
}

}  // namespace
}  // namespace baton::checkpoint
