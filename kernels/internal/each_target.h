// Runs a test of vector code on each instruction set that this processor has.
#ifndef BATON_KERNELS_INTERNAL_EACH_TARGET_H_
#define BATON_KERNELS_INTERNAL_EACH_TARGET_H_

#include <cstdint>

#include "baton/kernels/internal/vector_targets.h"
#include "gtest/gtest.h"
#include "hwy/targets.h"

namespace baton::kernels::internal {

template <typename Test>
void ForEachVectorTarget(Test test) {
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    SCOPED_TRACE(hwy::TargetName(target));
    hwy::SetSupportedTargetsForTest(target);
    test();
  }
  hwy::SetSupportedTargetsForTest(0);
}

}  // namespace baton::kernels::internal

#endif  // BATON_KERNELS_INTERNAL_EACH_TARGET_H_
