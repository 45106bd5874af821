// What a layer holds between its forward and its backward pass. No LibTorch.
#ifndef BATON_CHECKPOINT_MODE_H_
#define BATON_CHECKPOINT_MODE_H_

#include <string_view>

namespace baton::checkpoint {

enum class Mode {
  kNone,       // All that backward needs. Nothing is recomputed.
  kSelective,  // Its inputs, and the outputs of its dear ops. The cheap ops are recomputed.
  kFull,       // Its inputs alone.
};

inline constexpr Mode kModes[] = {Mode::kNone, Mode::kSelective, Mode::kFull};

// "none", "selective" or "full".
constexpr std::string_view ToString(Mode mode) {
  return mode == Mode::kNone ? "none" : mode == Mode::kSelective ? "selective" : "full";
}

}  // namespace baton::checkpoint

#endif  // BATON_CHECKPOINT_MODE_H_
