// What a layer holds between its forward and its backward pass. No LibTorch.
#ifndef BATON_CHECKPOINT_MODE_H_
#define BATON_CHECKPOINT_MODE_H_

#include <string_view>

namespace baton::checkpoint {

enum class Mode {
  kKeep,       // All that backward needs. Nothing is recomputed.
  kSelective,  // Its inputs, and the outputs of its dear ops. The cheap ops are recomputed.
  kFull,       // Its inputs alone.
};

inline constexpr Mode kModes[] = {Mode::kKeep, Mode::kSelective, Mode::kFull};

// "keep", "selective" or "full".
constexpr std::string_view ModeName(Mode mode) {
  return mode == Mode::kKeep ? "keep" : mode == Mode::kSelective ? "selective" : "full";
}

}  // namespace baton::checkpoint

#endif  // BATON_CHECKPOINT_MODE_H_
