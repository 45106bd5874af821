// What most tests with LibTorch include.
#ifndef BATON_TOOLS_PRECOMPILED_TORCH_TEST_H_
#define BATON_TOOLS_PRECOMPILED_TORCH_TEST_H_

#include <torch/nn/modules.h>

#include "tools/precompiled/plain_test.h"
#include "tools/precompiled/torch.h"

#endif  // BATON_TOOLS_PRECOMPILED_TORCH_TEST_H_
