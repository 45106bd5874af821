// The recomputation modes: what a layer holds between its forward and its backward pass. This
// header needs no LibTorch.
//
//   for (const checkpoint::Mode mode : checkpoint::kModes) std::cout << ToString(mode) << "\n";
#ifndef BATON_CHECKPOINT_MODE_H_
#define BATON_CHECKPOINT_MODE_H_

#include <string_view>

namespace baton::checkpoint {

enum class Mode {
  kNone,       // Holds all that backward needs. Nothing is recomputed.
  kSelective,  // Holds its inputs and its expensive ops' outputs. Cheap ops are recomputed.
  kFull,       // Holds only its inputs. Everything is recomputed.
};

inline constexpr Mode kModes[] = {Mode::kNone, Mode::kSelective, Mode::kFull};

// Returns "none", "selective" or "full".
constexpr std::string_view ToString(Mode mode) {
  return mode == Mode::kNone ? "none" : mode == Mode::kSelective ? "selective" : "full";
}

}  // namespace baton::checkpoint

#endif  // BATON_CHECKPOINT_MODE_H_
