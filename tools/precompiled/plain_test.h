// What most tests without LibTorch include.
#ifndef BATON_TOOLS_PRECOMPILED_PLAIN_TEST_H_
#define BATON_TOOLS_PRECOMPILED_PLAIN_TEST_H_

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tools/precompiled/plain.h"

#endif  // BATON_TOOLS_PRECOMPILED_PLAIN_TEST_H_
