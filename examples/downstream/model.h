// An ordinary LibTorch module, which knows nothing of Baton.
#ifndef DOWNSTREAM_MODEL_H_
#define DOWNSTREAM_MODEL_H_

#include <torch/nn/module.h>
#include <torch/nn/modules/linear.h>

#include <cstdint>

struct Perceptron : torch::nn::Module {
  Perceptron(int64_t inputs, int64_t outputs)
      : hidden(register_module("hidden", torch::nn::Linear(inputs, 16))),
        output(register_module("output", torch::nn::Linear(16, outputs))) {}

  at::Tensor forward(const at::Tensor& x) { return output(hidden(x).tanh()); }

  torch::nn::Linear hidden;
  torch::nn::Linear output;
};

#endif  // DOWNSTREAM_MODEL_H_
