#include "baton/loop/optimizer_state.h"

#include <torch/optim/adagrad.h>
#include <torch/optim/adam.h>
#include <torch/optim/adamw.h>
#include <torch/optim/lbfgs.h>
#include <torch/optim/rmsprop.h>
#include <torch/optim/sgd.h>
#include <torch/types.h>

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "baton/base/testing/testing.h"

namespace baton::loop {
namespace {

namespace optim = torch::optim;
using ::baton::testing::Fails;
using ::testing::UnorderedElementsAreArray;

struct Subclass : optim::AdamW {
  using optim::AdamW::AdamW;
};

struct Kind {
  std::function<std::unique_ptr<optim::Optimizer>(const at::Tensor&)> make;
  std::vector<std::string> names;
};

template <typename Optimizer, typename Options>
Kind KindOf(const Options& options, const std::vector<std::string>& names) {
  return {[=](const at::Tensor& p) { return std::make_unique<Optimizer>(std::vector{p}, options); },
          names};
}

void Train(optim::Optimizer& optimizer, const at::Tensor& parameter, int steps) {
  for (int i = 0; i < steps; ++i) {
    optimizer.zero_grad();
    parameter.sin().square().sum().backward();
    optimizer.step();
  }
}

TEST(OptimizerState, ContinuesBitForBit) {
  const std::vector<Kind> kinds = {
      KindOf<optim::SGD>(optim::SGDOptions(0.1), {}),
      KindOf<optim::SGD>(optim::SGDOptions(0.1).momentum(0.9).dampening(0.1), {"momentum_buffer"}),
      KindOf<optim::Adam>(optim::AdamOptions(0.1), {"step", "exp_avg", "exp_avg_sq"}),
      KindOf<Subclass>(optim::AdamWOptions(0.1).amsgrad(true),
                       {"step", "exp_avg", "exp_avg_sq", "max_exp_avg_sq"}),
      KindOf<optim::RMSprop>(optim::RMSpropOptions(0.1).momentum(0.5).centered(true),
                             {"step", "square_avg", "momentum_buffer", "grad_avg"}),
      KindOf<optim::Adagrad>(optim::AdagradOptions(0.1).lr_decay(0.1).initial_accumulator_value(2),
                             {"step", "sum"})};
  for (const Kind& kind : kinds) {
    for (const int steps : {0, 3}) {
      const at::Tensor unbroken = torch::randn({3, 4}).requires_grad_();
      const auto first = kind.make(unbroken);
      Train(*first, unbroken, steps);
      ASSERT_OK_AND_ASSIGN(const auto state, OptimizerState(*first, unbroken));
      EXPECT_THAT(state.keys(),
                  UnorderedElementsAreArray(steps > 0 ? kind.names : std::vector<std::string>{}));

      const at::Tensor resumed = torch::randn({3, 4}).requires_grad_();
      const auto second = kind.make(resumed);
      Train(*second, resumed, 1);  // This state must go.
      resumed.detach().copy_(unbroken.detach());
      ASSERT_OK(SetOptimizerState(*second, resumed, state));
      Train(*first, unbroken, 3);
      Train(*second, resumed, 3);
      EXPECT_TRUE(resumed.equal(unbroken)) << ::testing::PrintToString(kind.names) << steps;
    }
  }
}

TEST(OptimizerState, RefusesWhatDoesNotFit) {
  const at::Tensor parameter = torch::ones({2}).requires_grad_();
  optim::Adam adam({parameter});
  optim::SGD sgd({parameter}, optim::SGDOptions(0.1).momentum(0.9));
  optim::LBFGS lbfgs({parameter});
  EXPECT_THAT(OptimizerState(lbfgs, parameter), Fails("LBFGS"));
  EXPECT_THAT(SetOptimizerState(lbfgs, parameter, module::NamedTensors()), Fails("LBFGS"));
  EXPECT_THAT(OptimizerState(adam, torch::ones({2})), Fails("does not hold"));

  Train(adam, parameter, 1);
  ASSERT_OK_AND_ASSIGN(auto state, OptimizerState(adam, parameter));
  EXPECT_THAT(SetOptimizerState(sgd, parameter, state), Fails("SGD with these options keeps {mom"));
  state["step"] = torch::tensor(1.5);
  EXPECT_THAT(SetOptimizerState(adam, parameter, state), Fails("whole number"));
  state["step"] = torch::tensor((1 << 24) + 1);
  ASSERT_OK(SetOptimizerState(adam, parameter, state));
  state["step"] = torch::tensor(7);
  state["exp_avg_sq"] = torch::ones({1});
  EXPECT_THAT(SetOptimizerState(adam, parameter, state), Fails("exp_avg_sq has shape [1]"));
  EXPECT_EQ((*OptimizerState(adam, parameter))["step"].item<int64_t>(), (1 << 24) + 1);
}

TEST(OptimizerStates, CoverTheParametersThatAreHeld) {
  const at::Tensor weight = torch::ones({2}).requires_grad_();
  module::NamedTensors parameters{{"fc.weight", weight}, {"frozen", torch::ones({1})}};
  optim::Adam first({weight});
  optim::Adam second({weight});
  Train(first, weight, 2);
  ASSERT_OK_AND_ASSIGN(auto states, OptimizerStates(first, parameters));
  ASSERT_OK(SetOptimizerStates(second, parameters, states));
  EXPECT_TRUE((*OptimizerState(second, weight))["exp_avg"].equal(states["fc.weight.exp_avg"]));
  states.insert("other.step", torch::tensor(1));
  EXPECT_THAT(SetOptimizerStates(second, parameters, states), Fails("other.step"));
}

}  // namespace
}  // namespace baton::loop
