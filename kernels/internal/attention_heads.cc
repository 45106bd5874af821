// A task is the query heads of one row that share a key/value head, or a share of them where that
// keeps more threads busy. It gathers each head's columns of qkv into a small contiguous matrix,
// rotating them on the way, so the products run from the cache, and it sums the gradients of its
// keys and values there.
#include "baton/kernels/internal/attention_heads.h"

#include <ATen/Parallel.h>
#include <ATen/ops/empty.h>

#include <algorithm>
#include <iterator>
#include <numeric>
#include <vector>

#include "baton/kernels/internal/attention_head.h"
#include "baton/kernels/internal/float_rows.h"
#include "baton/kernels/internal/gemm_blocks.h"
#include "baton/kernels/internal/parallel.h"
#include "baton/kernels/internal/product.h"
#include "baton/kernels/internal/rotation_table.h"
#include "baton/kernels/internal/rows.h"
#include "baton/kernels/internal/sgemm.h"

namespace baton::kernels::internal {
namespace {

// Returns how many equal shares to cut each group of query heads into: the fewest that leave the
// threads idle for the least time.
int64_t SharesOf(int64_t group_size, int64_t groups) {
  const auto heads_in_turn = [&](int64_t shares) {
    return Ceiling(groups * shares, at::get_num_threads()) * (group_size / shares);
  };
  int64_t best = 1;
  for (int64_t shares = 2; shares <= group_size; ++shares) {
    if (group_size % shares == 0 && heads_in_turn(shares) < heads_in_turn(best)) best = shares;
  }
  return best;
}

class Heads {
 public:
  explicit Heads(const AttentionInputs& inputs)
      : qkv_(inputs.qkv.contiguous()),
        rows_(qkv_.size(0)),
        length_(qkv_.size(1)),
        heads_(inputs.heads),
        kv_heads_(inputs.kv_heads),
        size_(qkv_.size(2) / (heads_ + 2 * kv_heads_)),
        window_(inputs.window),
        shares_(SharesOf(heads_ / kv_heads_, rows_ * kv_heads_)),
        // Without a bf16 product of Baton's own, a head works in fp32.
        bf16_(qkv_.scalar_type() == at::kBFloat16 && OwnBf16Gemm() != nullptr) {
    if (inputs.positions.defined()) {
      const at::Tensor dense = inputs.positions.cpu().contiguous();
      const int64_t* first = dense.const_data_ptr<int64_t>();
      positions_.assign(first, first + dense.numel());
      TORCH_CHECK(std::ranges::min(positions_) >= 0, "a position cannot be negative");
    } else {
      positions_.resize(length_);
      std::iota(positions_.begin(), positions_.end(), 0);
    }
    if (inputs.frequencies.defined()) rotation_ = &RotationTableOf(positions_, inputs.frequencies);
  }

  at::Tensor Forward() const {
    at::Tensor output = at::empty({rows_, length_, heads_ * size_}, qkv_.options());
    ForEachHead([&](const AttentionHead& head, const Place& place) {
      float* result = Scratch(kResult);
      Attend(head, result);
      Move(place.row, Dense(result), Columns(output, place.row, place.head), kStraight);
    });
    return output;
  }

  at::Tensor Backward(const at::Tensor& output_gradient) const {
    const at::Tensor dy = output_gradient.contiguous();
    at::Tensor gradient = at::empty(qkv_.sizes(), qkv_.options());
    const int64_t count = length_ * size_;
    // The gradients of each task's keys and values, if they have to wait for other tasks'.
    const at::Tensor shared = at::empty({shares_ > 1 ? Tasks() : 0, 2 * count}, at::kFloat);
    float* const waiting = shared.mutable_data_ptr<float>();
    ForEachHead([&](const AttentionHead& head, const Place& place) {
      float* dq = Scratch(kResult);
      float* dk = shares_ > 1 ? waiting + place.task * 2 * count : Scratch(kSums);
      if (place.first) std::fill_n(dk, 2 * count, 0.0F);
      const Row incoming = Gather(dy, place.row, place.head, kIncoming, kStraight);
      AttendBackward(head, incoming, dq, dk, dk + count);
      Move(place.row, Dense(dq), Columns(gradient, place.row, place.head), kBackward);
      if (place.last && shares_ == 1) StoreKeysAndValues(dk, place.task, gradient);
    });
    if (shares_ == 1) return gradient;
    BalancedFor(rows_ * kv_heads_, shares_ * count, [&](int64_t begin, int64_t end) {
      for (int64_t group = begin; group < end; ++group) {
        float* sums = waiting + group * shares_ * 2 * count;
        for (int64_t i = 1; i < shares_; ++i) AddRows(sums + i * 2 * count, sums, sums, 2 * count);
        StoreKeysAndValues(sums, group, gradient);
      }
    });
    return gradient;
  }

 private:
  // Which way RoPE turns a head as it is moved.
  enum Turn : int8_t { kBackward = -1, kStraight = 0, kForward = 1 };
  // A thread's scratch matrices of [length, size]. `kSums` holds two: the gradients of the keys and
  // of the values.
  enum Slot : uint8_t { kQueries, kKeys, kValues, kIncoming, kResult, kSums };

  struct Place {
    int64_t task, row, head;
    bool first, last;  // Among the task's heads.
  };

  int64_t Tasks() const { return rows_ * kv_heads_ * shares_; }

  int64_t FirstPosition(int64_t row) const { return row * length_ % std::ssize(positions_); }

  float* Scratch(Slot slot) const {
    thread_local Buffer<float> buffer;
    const int64_t floats = RoundUp(length_ * size_, kLineBytes);
    return buffer.Reserve((kSums + 2) * floats) + slot * floats;
  }

  StridedRows Dense(Row matrix) const { return {matrix, size_}; }

  StridedRows Columns(const at::Tensor& x, int64_t row, int64_t head) const {
    return {FloatRows(x)[row * length_] + head * size_, x.size(2)};
  }

  void Move(int64_t row, StridedRows from, StridedRows to, Turn turn) const {
    if (turn == kStraight || rotation_ == nullptr) return CopyRows(from, to, length_, size_);
    const int64_t half = size_ / 2;
    const int64_t offset = FirstPosition(row) * half;
    const Angles angles = {&rotation_->cos[offset], &rotation_->sin[offset], half,
                           static_cast<float>(turn)};
    RotateRows(from, angles, to, length_, half);
  }

  Row Gather(const at::Tensor& x, int64_t row, int64_t head, Slot slot, Turn turn) const {
    const Row operand = {Scratch(slot), bf16_};
    Move(row, Columns(x, row, head), Dense(operand), turn);
    return operand;
  }

  void StoreKeysAndValues(float* sums, int64_t group, const at::Tensor& gradient) const {
    const int64_t row = group / kv_heads_;
    const int64_t key = heads_ + group % kv_heads_;
    Move(row, Dense(sums), Columns(gradient, row, key), kBackward);
    Move(row, Dense(sums + length_ * size_), Columns(gradient, row, key + kv_heads_), kStraight);
  }

  void ForEachHead(c10::function_ref<void(const AttentionHead&, const Place&)> work) const {
    const int64_t count = heads_ / kv_heads_ / shares_;
    BalancedFor(Tasks(), count * length_ * length_, [&](int64_t begin, int64_t end) {
      for (int64_t task = begin; task < end; ++task) {
        const int64_t row = task / shares_ / kv_heads_;
        const int64_t key = heads_ + task / shares_ % kv_heads_;
        AttentionHead head = {.length = length_,
                              .size = size_,
                              .keys = Gather(qkv_, row, key, kKeys, kForward),
                              .values = Gather(qkv_, row, key + kv_heads_, kValues, kStraight),
                              .positions = &positions_[FirstPosition(row)],
                              .window = window_,
                              .gemm = bf16_ ? OwnBf16Gemm() : Sgemm};
        for (int64_t i = 0; i < count; ++i) {
          const int64_t index = task * count % heads_ + i;
          head.queries = Gather(qkv_, row, index, kQueries, kForward);
          work(head, {task, row, index, i == 0, i + 1 == count});
        }
      }
    });
  }

  at::Tensor qkv_;
  int64_t rows_, length_, heads_, kv_heads_, size_, window_, shares_;
  bool bf16_;
  std::vector<int64_t> positions_;  // [rows or 1, length].
  const RotationTable* rotation_ = nullptr;
};

}  // namespace

at::Tensor AttendHeads(const AttentionInputs& inputs) { return Heads(inputs).Forward(); }

at::Tensor AttendHeadsBackward(const AttentionInputs& inputs, const at::Tensor& output_gradient) {
  return Heads(inputs).Backward(output_gradient);
}

}  // namespace baton::kernels::internal
