#include "baton/lm/data/rows.h"

#include <ATen/ops/full.h>
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <numeric>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "baton/loop/job/shuffle.h"

namespace baton::lm::internal {
namespace {

// One sample's part of each tensor. `positions` is null if the batch has none.
struct RowData {
  int64_t* input;
  int64_t* target;
  int64_t* positions;
};

// Orders, pads and stacks the rows that a subclass fills.
class PaddedRows : public Rows, public std::enable_shared_from_this<PaddedRows> {
 public:
  loop::Batches Batches(const RowOrder& order) const final {
    return [self = shared_from_this(), order](int64_t /*step*/, int64_t begin, int64_t end) {
      return self->MakeBatch(order, begin, end);
    };
  }

  int64_t CountInputTokens(const RowOrder& order, int64_t begin, int64_t end) const final {
    int64_t count = 0;
    for (const int64_t row : RowsOf(order, begin, end)) count += Length(row);
    return count;
  }

 private:
  virtual bool HasPositions() const = 0;
  virtual int64_t Length(int64_t row) const = 0;
  virtual absl::Status Fill(int64_t row, const RowData& data) const = 0;

  std::vector<int64_t> RowsOf(const RowOrder& order, int64_t begin, int64_t end) const {
    std::vector<int64_t> rows;
    for (int64_t at = begin; at < end; ++at) {
      TORCH_CHECK(size() > 0, "there are no rows to make a batch of");
      rows.push_back(order.shuffle_seed ? loop::Shuffled(at, size(), *order.shuffle_seed)
                                        : at % size());
    }
    return rows;
  }

  loop::Batch MakeBatch(const RowOrder& order, int64_t begin, int64_t end) const {
    const std::vector<int64_t> rows = RowsOf(order, begin, end);
    const int64_t samples = end - begin;
    int64_t length = 1;
    for (const int64_t row : rows) length = std::max(length, Length(row));
    const at::Tensor input = at::zeros({samples, length}, at::kLong);
    const at::Tensor target = at::full({samples, length}, kIgnoredTarget, at::kLong);
    const at::Tensor positions = at::zeros({samples, HasPositions() ? length : 0}, at::kLong);
    for (int64_t i = 0; i < samples; ++i) {
      const RowData data = {input.data_ptr<int64_t>() + i * length,
                            target.data_ptr<int64_t>() + i * length,
                            HasPositions() ? positions.data_ptr<int64_t>() + i * length : nullptr};
      const absl::Status status = Fill(rows[i], data);
      TORCH_CHECK(status.ok(), status.message());
      // The padding is a document of its own.
      if (HasPositions()) std::iota(data.positions + Length(rows[i]), data.positions + length, 0);
    }
    return {{"input", input}, {"target", target}, {"positions", positions}};
  }
};

class Stream final : public PaddedRows {
 public:
  Stream(std::shared_ptr<const Tokens> tokens, const StreamRowsOptions& options)
      : tokens_(std::move(tokens)),
        options_(options),
        inputs_(std::max<int64_t>(options.size - 1, 0)) {}

  int64_t size() const override {
    const bool remainder = options_.keep_remainder && inputs_ % options_.context != 0;
    return inputs_ / options_.context + (remainder ? 1 : 0);
  }

 private:
  bool HasPositions() const override { return false; }

  int64_t Length(int64_t row) const override {
    return std::min(options_.context, inputs_ - row * options_.context);
  }

  absl::Status Fill(int64_t row, const RowData& data) const override {
    std::vector<int64_t> tokens(Length(row) + 1);
    ABSL_RETURN_IF_ERROR(tokens_->Read(options_.begin + row * options_.context, tokens));
    std::copy(tokens.begin(), tokens.end() - 1, data.input);
    std::copy(tokens.begin() + 1, tokens.end(), data.target);
    return absl::OkStatus();
  }

  std::shared_ptr<const Tokens> tokens_;
  StreamRowsOptions options_;
  int64_t inputs_;
};

class Records final : public PaddedRows {
 public:
  Records(RecordStore store, RowPlan plan) : store_(std::move(store)), plan_(std::move(plan)) {}

  int64_t size() const override { return plan_.totals().rows; }

 private:
  bool HasPositions() const override { return plan_.totals().pieces > size(); }

  int64_t Length(int64_t row) const override {
    int64_t length = 0;
    for (const RowPiece& piece : plan_.row(row)) length += piece.inputs;
    return length;
  }

  absl::Status Fill(int64_t row, const RowData& data) const override {
    ABSL_RETURN_IF_ERROR(store_.CheckIntact());
    int64_t at = 0;
    for (const RowPiece& piece : plan_.row(row)) {
      const StoredToken* tokens = store_.tokens().data() + piece.first;
      for (int64_t i = 0; i < piece.inputs; ++i, ++at) {
        data.input[at] = tokens[i].id;
        if (tokens[i + 1].trained != 0) data.target[at] = tokens[i + 1].id;
        if (data.positions != nullptr) data.positions[at] = i;
      }
    }
    return absl::OkStatus();
  }

  RecordStore store_;
  RowPlan plan_;
};

}  // namespace

std::shared_ptr<const Rows> StreamRows(std::shared_ptr<const Tokens> tokens,
                                       const StreamRowsOptions& options) {
  return std::make_shared<Stream>(std::move(tokens), options);
}

std::shared_ptr<const Rows> RecordRows(RecordStore store, RowPlan plan) {
  return std::make_shared<Records>(std::move(store), std::move(plan));
}

}  // namespace baton::lm::internal
