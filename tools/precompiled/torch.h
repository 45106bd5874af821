// The LibTorch headers that are both common and slow to parse.
#ifndef BATON_TOOLS_PRECOMPILED_TORCH_H_
#define BATON_TOOLS_PRECOMPILED_TORCH_H_

#include <ATen/ATen.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/nn/module.h>
#include <torch/nn/pimpl.h>
#include <torch/optim/optimizer.h>

#include "tools/precompiled/plain.h"

#endif  // BATON_TOOLS_PRECOMPILED_TORCH_H_
