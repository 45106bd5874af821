// For model_test.py: writes a small model's weights, a batch, and its loss and gradients to stdout.

#include <torch/csrc/jit/serialization/pickle.h>

#include <iostream>

#include "baton/examples/gpt/model.h"
#include "baton/module/stack.h"

int main() {
  const gpt::Config config = {.layers = 2, .width = 24, .heads = 3, .vocab = 53, .positions = 9};
  const auto stack = baton::module::Stack::Create(gpt::MakeLayers(config)).value();
  // Initial biases are zero and norms one, which would hide a mistake in either.
  for (const auto& item : stack.parameters()) item->detach().normal_(0, 0.3);
  const at::Tensor tokens = at::randint(config.vocab, {3, 8}, at::kLong);
  const auto loss =
      gpt::TokenLoss(stack.Forward({{tokens.slice(1, 0, -1)}, {{"target", tokens.slice(1, 1)}}}));
  (loss.sum / loss.weight).backward();

  c10::Dict<std::string, at::Tensor> dump;
  dump.insert("tokens", tokens);
  dump.insert("loss", loss.sum.detach() / loss.weight);
  for (const auto& item : stack.parameters()) {
    dump.insert(item.key(), item->detach());
    dump.insert("grad." + item.key(), item->grad());
  }
  const std::vector<char> bytes = torch::jit::pickle_save(dump);
  std::cout.write(bytes.data(), std::ssize(bytes));
}
