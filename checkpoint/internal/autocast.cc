#include "baton/checkpoint/internal/autocast.h"

#include <ATen/autocast_mode.h>

#include <algorithm>

namespace baton::checkpoint::internal {

AutocastState::AutocastState() : cache_(at::autocast::is_autocast_cache_enabled()) {
  for (const c10::DeviceType device :
       {c10::kCPU, c10::kCUDA, c10::kXPU, c10::kMPS, c10::kPrivateUse1}) {
    settings_.push_back({device, at::autocast::is_autocast_enabled(device),
                         at::autocast::get_autocast_dtype(device)});
  }
}

AutocastState AutocastState::WithoutCache() const {
  AutocastState state = *this;
  state.cache_ = false;
  return state;
}

bool AutocastState::UsesCache() const {
  return cache_ && std::ranges::any_of(settings_, &Setting::enabled);
}

void AutocastState::Apply() const {
  if (UsesCache() || AutocastState().UsesCache()) at::autocast::clear_cache();
  for (const auto& [device, enabled, dtype] : settings_) {
    at::autocast::set_autocast_enabled(device, enabled);
    at::autocast::set_autocast_dtype(device, dtype);
  }
  at::autocast::set_autocast_cache_enabled(cache_);
}

}  // namespace baton::checkpoint::internal
