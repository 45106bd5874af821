#include "baton/checkpoint/options.h"

#include <algorithm>

namespace baton::checkpoint {

bool IsDearOp(std::string_view op) {
  static constexpr std::string_view kProducts[] = {"aten::mm",
                                                   "aten::addmm",
                                                   "aten::bmm",
                                                   "aten::baddbmm",
                                                   "aten::addbmm",
                                                   "aten::mv",
                                                   "aten::addmv",
                                                   "aten::_scaled_mm",
                                                   "aten::_grouped_mm",
                                                   "aten::_trilinear",
                                                   "aten::convolution",
                                                   "aten::_convolution",
                                                   "aten::_flash_attention_forward",
                                                   "aten::_efficient_attention_forward"};
  return op.starts_with("baton::") || op.starts_with("aten::_scaled_dot_product_") ||
         std::ranges::count(kProducts, op) > 0;
}

}  // namespace baton::checkpoint
